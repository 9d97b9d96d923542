'use strict';

const { randomUUID } = require('node:crypto');

/** A user's own adapter, with the four methods and no more. */
class MapAdapter {
  records = new Map();

  owns(key, token) {
    return this.records.get(key)?.token === token;
  }

  async reserve(key, expiresAt) {
    const held = this.records.get(key);
    if (held?.expiresAt > new Date()) {
      return held.token
        ? { outcome: 'in_flight' }
        : { outcome: 'completed', ...JSON.parse(held.json) };
    }
    const token = randomUUID();
    this.records.set(key, { token, expiresAt });
    return { outcome: 'reserved', token };
  }

  async complete(key, token, value, metadata, expiresAt) {
    if (!this.owns(key, token)) return false;
    this.records.set(key, { json: JSON.stringify({ value, metadata }), expiresAt });
    return true;
  }

  async release(key, token) {
    return this.owns(key, token) && this.records.delete(key);
  }
}

module.exports = { MapAdapter };
