'use strict';

const native = require('../base/native');
const { decoderOf } = require('./codings');

/** @import { Finding } from '../../native/binding' */
/** @import { HttpResponse } from './decision' */

/**
 * The response that repeats a stored one. That was stored compressed if compression happens after
 * the guard, and is decoded for a client that does not accept what the first one did.
 * @param {Finding} found
 * @param {(name: string) => string | undefined} header The retry's headers.
 * @param {string | false} replayHeader
 * @returns {HttpResponse | Promise<HttpResponse>}
 */
function replayOf(found, header, replayHeader) {
  const { status, head, body, form } = /** @type {Required<Finding>} */ (found);
  /** @type {HttpResponse['headers']} */
  const headers = JSON.parse(head);
  if (replayHeader) headers[replayHeader] = 'true';
  const coding = String(headers['content-encoding']).toLowerCase();
  const decode = decoderOf(coding);
  if (!decode || native.acceptsCoding(header('accept-encoding') ?? '', coding)) {
    return { status, headers, body, form };
  }
  return decode(body).then(
    (decoded) => {
      delete headers['content-encoding'];
      return { status, headers, body: decoded, form };
    },
    // The handler's own bytes were not what it said. The retry gets what the first client got.
    () => ({ status, headers, body, form }),
  );
}

module.exports = { replayOf };
