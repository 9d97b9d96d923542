'use strict';

// The ways in which a handler can end after its work, other than with a prompt 201.

/**
 * `status` is what retries must get. One with none leaves its key abandoned. `isOvertaken` means that
 * the app's timeout has answered first.
 */
const ENDINGS = {
  lateAnswer: { isOvertaken: true, status: 201 },
  noAnswer: { isOvertaken: true, status: 410 },
  lateThrow: { isOvertaken: true },
  redirect: { status: 303 },
  unserialisable: { status: 500 },
  keptThrow: { status: 500 },
};

/** What retries must get once this run's outcome is stored. */
const statusAfter = ({ ending }) => (ending ? ENDINGS[ending].status : 201);

module.exports = { ENDINGS, statusAfter };
