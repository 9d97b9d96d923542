'use strict';

/**
 * An unordered set, for members that come and go with each call. In a Set they would cost a tenth
 * of a call to memory, and outlive the young collector. Each member keeps its own place, or -1.
 * @template {{ index: number }} Member
 */
class Bag {
  /** @type {Member[]} */
  members = [];

  /** @param {Member} member */
  add(member) {
    if (member.index < 0) member.index = this.members.push(member) - 1;
  }

  /** @param {Member} member */
  delete(member) {
    if (member.index < 0) return;
    const last = /** @type {Member} */ (this.members.pop());
    if (last !== member) {
      this.members[member.index] = last;
      last.index = member.index;
    }
    member.index = -1;
  }
}

module.exports = { Bag };
