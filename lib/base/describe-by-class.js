'use strict';

// How release 0.2.0 describes an instance: under its class's name, and with its getters only if the
// class has private fields. Its records hold digests of this, and it reads ours, so it cannot change.

const { classesOf, declaredContentsOf, describe, getterNamesOf } = require('./describe');
const { isUnreadable, membersNamed, membersOf, symbolMembersOf, textOf } = require('./describe');

/** @import { OnOpaque, Rule } from './describe' */

/** A `#field`, the helper that a compiler turns one into, or a WeakMap that stands for one. */
const PRIVATE_READ = /\.#[\p{L}_$]|_private_?(field_?)?get|classPrivateFieldGet|\.get\(this\)/iu;

/** @type {Rule} */
const BY_CLASS = {
  contentsOf(value) {
    if (isUnreadable(value)) return undefined;
    const declared = declaredContentsOf(value);
    if (declared) return declared;
    const members = membersOf(value);
    const isPrivate = classesOf(value).some((it) => PRIVATE_READ.test(String(it.constructor)));
    if (!isPrivate && members.length > 0) {
      return { items: [], members: [...members, ...symbolMembersOf(value)] };
    }
    members.push(...membersNamed(value, [...Reflect.ownKeys(value), ...getterNamesOf(value)]));
    const items = textOf(value);
    return isPrivate && members.length + items.length === 0 ? undefined : { items, members };
  },
  kindOf: (value) => `new ${value.constructor?.name}`,
};

/**
 * @param {unknown} root
 * @param {OnOpaque} onOpaque
 */
const describeByClass = (root, onOpaque) => describe(root, onOpaque, BY_CLASS);

module.exports = { describeByClass };
