//! The driver calls, on the memory store.

use super::entry::{Content, Entry};
use super::{Memory, Written};
use crate::error::{Error, Result};
use crate::record::Codec;
use crate::store::{Held, Lease, Op, Reply, Reserve, SaveSteps};

impl Memory {
    /// A write answers with a count: 0 if fenced, 1 if stored, 2 if that evicted a live record.
    pub fn apply(&self, op: &Op, now: u64) -> Result<Reply> {
        let count = |written: Written| Reply::Count(written as usize);
        Ok(match op {
            Op::Reserve(reserve) => self.reserve(reserve, now)?.into(),
            Op::SaveSteps(save) => Reply::Done(self.save_steps(save, now)),
            Op::Complete { key, token, record, ttl_ms } => {
                count(self.complete_with(key, token, &Content::Packed(record), *ttl_ms, now))
            }
            Op::Put { key, record, ttl_ms } => {
                let entry = Entry::new(key, now + ttl_ms, None, &Content::Packed(record));
                self.require_room(entry.cost(), now)?;
                self.insert(entry);
                count(self.enqueue(key, now))
            }
            Op::Release { key, token, restoring } => {
                Reply::Done(self.rewrite(key, token, |lease, content| {
                    let token = &lease.token_after_release(restoring.as_deref())?;
                    let unowned = Lease { token, ..lease };
                    Some(Entry::new(key, now + lease.retain_ms, Some(unowned), content))
                }))
            }
            Op::Renew { key, token, lease_ms } => {
                Reply::Done(self.rewrite(key, token, |lease, content| {
                    Some(Entry::new(key, now + lease_ms + lease.retain_ms, Some(lease), content))
                }))
            }
            Op::Read { key } => {
                let found = self.entries.get(&Entry::probe(key.as_bytes()));
                let live = found.filter(|found| found.key().expires_at() > now);
                Reply::Held(live.map(|found| describe(found.key(), now)).transpose()?)
            }
            Op::Forget { key } => {
                let removed = self.remove_if(key.as_bytes(), |entry| {
                    let remaining_ms = entry.expires_at().saturating_sub(now);
                    remaining_ms > 0 && entry.lease().is_none_or(|it| it.has_lapsed(remaining_ms))
                });
                Reply::Done(removed.is_some())
            }
            Op::Resolve { key, from, record, ttl_ms } => {
                let is_unchanged = |entry: &Entry| {
                    entry.expires_at() > now
                        && describe(entry, now).is_ok_and(|held| held.is_settled_as(from))
                };
                let is_resolved = self.remove_if(key.as_bytes(), is_unchanged).is_some();
                if is_resolved {
                    self.insert(Entry::new(key, now + ttl_ms, None, &Content::Packed(record)));
                    self.enqueue(key, now);
                }
                Reply::Done(is_resolved)
            }
            Op::Sweep { .. } | Op::Scan { .. } | Op::Replace { .. } => {
                return Err(Error::option("The memory store has no such call"));
            }
        })
    }

    fn reserve(&self, reserve: &Reserve, now: u64) -> Result<Held> {
        let Reserve { key, token, record, lease_ms, retain_ms, .. } = reserve;
        let reservation = |recovered| {
            let lease = Lease { token, retain_ms: *retain_ms, recovered };
            Entry::new(key, now + lease_ms + retain_ms, Some(lease), &Content::Packed(record))
        };
        let Some(held) = self.insert_unless_held(reservation(false), now)? else {
            return Ok(Held::Reserved { recovered: false });
        };
        let found = held.key();
        if !found.lease().is_some_and(|it| it.yields_to(reserve, found.expires_at() - now)) {
            return describe(found, now);
        }
        drop(held);
        self.insert(reservation(true));
        Ok(Held::Reserved { recovered: true })
    }

    fn save_steps(&self, save: &SaveSteps, now: u64) -> bool {
        let SaveSteps { key, record, lease_ms, retain_ms, .. } = save;
        let may_replace = |entry: &Entry| {
            let remaining_ms = entry.expires_at().saturating_sub(now);
            entry.lease().is_some_and(|held| save.may_replace(held, remaining_ms))
        };
        let is_replaced = self.remove_if(key.as_bytes(), may_replace).is_some();
        if is_replaced {
            let expires_at = now + lease_ms + retain_ms;
            self.insert(Entry::new(key, expires_at, Some(save.lease()), &Content::Packed(record)));
        }
        is_replaced
    }

    /// Swaps the reservation that `token` owns for what `next` makes of it, which may be nothing.
    fn rewrite(
        &self,
        key: &str,
        token: &str,
        next: impl FnOnce(Lease, &Content) -> Option<Entry>,
    ) -> bool {
        let is_owned = |entry: &Entry| entry.lease().is_some_and(|lease| lease.token == token);
        let Some(owned) = self.remove_if(key.as_bytes(), is_owned) else {
            return false;
        };
        if let Some(entry) = owned.lease().and_then(|lease| next(lease, &owned.content())) {
            self.insert(entry);
        }
        true
    }
}

fn describe(entry: &Entry, now: u64) -> Result<Held> {
    let record = match entry.content() {
        Content::Record(record) => Codec::default().encode("", &record)?,
        Content::Packed(packed) => packed.to_owned(),
    };
    Ok(Held::new(record, entry.lease(), entry.expires_at() - now))
}
