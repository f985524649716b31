//! Hashes and sets. This file has what their commands share.

pub mod algebra;
pub mod field_lists;
pub mod hashes;
pub mod sets;
mod walks;

use crate::engine::context::Context;
use crate::engine::error::Result;
use crate::engine::table::{Flags, flags};
use crate::keyspace::{Contents, Item, Key, Kind, Record, Txn};
use crate::node::{Stat, Tally};
use crate::resp::{Args, Reply};

const READ: Flags = Flags::READ;
const WRITE: Flags = Flags::WRITE;
/// For commands whose second argument is a field, which a pipeline then fetches ahead.
const READ_FIELD: Flags = flags!(READ | ITEMS);
const WRITE_FIELD: Flags = flags!(WRITE | ITEMS);

/// About what a record costs to walk past, in the bytes by which long work is judged.
const BYTES_PER_RECORD: usize = 128;

/// Counts `requests` hits or misses.
#[inline]
fn read<'t>(
    txn: &'t Txn,
    tally: &mut Tally,
    key: Key,
    kind: Kind,
    requests: usize,
) -> Result<Contents<'t>> {
    let contents = txn.collection(key, kind)?;
    tally.add(if contents.is_empty() { Stat::KeyMisses } else { Stat::KeyHits }, requests);
    Ok(contents)
}

/// Replies from the collection under the request's first key.
#[inline]
fn answer(
    ctx: &mut Context,
    args: Args,
    kind: Kind,
    write: impl FnOnce(Contents, &mut Reply),
) -> Result {
    let key = ctx.key(args.at(1));
    write(read(&ctx.txn, &mut ctx.tally, key, kind, 1)?, ctx.reply);
    Ok(())
}

/// The work of visiting so many of a collection's records, for [`Context::sized`].
fn work_for(contents: Contents, records: usize) -> usize {
    records.saturating_mul(BYTES_PER_RECORD + contents.bytes() / contents.len().max(1))
}

/// As [`answer`], for a reply that visits up to `most` records and may take long.
fn answer_at_length(
    ctx: &mut Context,
    args: Args,
    kind: Kind,
    most: usize,
    write: impl FnOnce(Contents, &mut Reply),
) -> Result {
    let contents = ctx.txn.get(ctx.key(args.at(1))).and_then(|entry| entry.value().contents());
    let work = contents.map_or(0, |contents| work_for(contents, most.min(contents.len())));
    ctx.sized(work, |ctx| answer(ctx, args, kind, write))
}

#[inline]
fn items<'a>(args: Args<'a>) -> impl Iterator<Item = Item<'a>> + Clone {
    args.iter().map(Item::of)
}

#[inline]
fn reply_item(reply: &mut Reply, item: Item) {
    item.with_text(|text| reply.bulk(text));
}

#[inline]
fn reply_item_or_null(reply: &mut Reply, item: Option<Item>) {
    match item {
        Some(item) => reply_item(reply, item),
        None => reply.null(),
    }
}

fn reply_members(contents: Contents, reply: &mut Reply) {
    reply.set(contents.len());
    contents.iter().for_each(|record| reply_item(reply, record.field));
}

/// Puts records under a key that is missing or of this kind.
fn put<'r>(
    ctx: &mut Context,
    key: Key,
    kind: Kind,
    records: impl Iterator<Item = Record<'r>> + Clone,
) -> Result {
    ctx.txn.make_room_for_records(records.clone(), &[key])?;
    Ok(ctx.txn.put_records(key, kind, records, |_| {})?)
}

/// Turns word of each record of a run into a count of new records for each of its requests.
#[inline]
fn count_by_request(records_each: usize, mut reply_with: impl FnMut(usize)) -> impl FnMut(bool) {
    let mut seen = 0;
    let mut new = 0;
    move |is_new| {
        seen += 1;
        new += usize::from(is_new);
        if seen == records_each {
            seen = 0;
            reply_with(std::mem::take(&mut new));
        }
    }
}

fn length(ctx: &mut Context, args: Args, kind: Kind) -> Result {
    answer(ctx, args, kind, |contents, reply| reply.integer(contents.len()))
}

/// `HDEL` and `SREM`.
fn remove(ctx: &mut Context, args: Args, kind: Kind) -> Result {
    let key = ctx.key(args.at(1));
    let contents = ctx.txn.collection(key, kind)?;
    // A command that changes nothing must not disturb the key's watchers.
    let removed = match items(args.from(2)).position(|field| contents.contains(field)) {
        Some(first) => ctx.txn.remove_fields(key, kind, items(args.from(2 + first)))?,
        None => 0,
    };
    ctx.reply.integer(removed);
    Ok(())
}
