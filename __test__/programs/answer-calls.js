'use strict';

// Calls a store's methods for its parent, on the copy of the package that the place names.

const { openPlace } = require('../support/backends');
const { childSettings } = require('../support/child');

const { place, secret } = childSettings();

openPlace(place).then(({ adapter }) => {
  const store = require(place.library).createIdempotencyStore({ adapter, secret, onEvent() {} });
  process.on('message', ([method, ...args]) =>
    store[method](...args, ...(method === 'execute' ? [() => 'ran again'] : [])).then(
      (result) => process.send({ result }),
      ({ code }) => process.send({ code }),
    ),
  );
  process.send('ready');
});
