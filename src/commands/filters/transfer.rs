//! `SCANDUMP` and `LOADCHUNK`: our own chunks for native filters, and Redis's for its layouts.

use crate::engine::context::Context;
use crate::engine::error::{Error, NOT_FOUND, Result, WRONG_TYPE, error};
use crate::filter::redis::{BloomHeader, CuckooHeader};
use crate::filter::{Blueprint, Filter, FilterError, Layout, Misplaced};
use crate::guard::{Family, readiness, require_complete};
use crate::keyspace::{FilterChange, Key};
use crate::persist::chunks::{self, Chunk, Step};
use crate::resp::{Args, parse_integer};

const REDIS_CHUNK_BYTES: usize = 16 << 20;
const BAD_DATA: Error = error("ERR received bad data");
const EXISTS: Error = error("ERR item exists");
const STALE_DUMP: Error = error(
    "ERR the filter has changed in a way that this dump cannot follow; start again from iterator 0, or use DUMP",
);
const ALREADY_WHOLE: Error =
    error("ERR the filter is already whole, and overwriting its bits would lose items");

pub fn scandump(ctx: &mut Context, family: Family, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    let stored = family.find(&ctx.txn, key);
    let iterator = match parse_integer(args.at(2)) {
        Some(..0) | None if family == Family::Cuckoo => return Err(error("Invalid position")),
        parsed => stored?
            .ok_or(NOT_FOUND)
            .and(parsed.ok_or(error("Second argument must be numeric")))? as u64,
    };
    let entry = ctx.txn.get(key).ok_or(NOT_FOUND)?;
    let stored = require_complete(stored?.ok_or(NOT_FOUND)?)?;
    let filter = stored.filter();
    let stamp = if iterator == 0 { entry.begin_dump() } else { entry.dump_stamp() };
    let step = match filter.layout() {
        Layout::Native => chunks::next_chunk(stored, chunks::dump_id(stamp), iterator),
        Layout::Redis => {
            if iterator == 0 {
                ctx.session.dump = Some((key.db, key.name.into(), stamp));
            }
            // Of a dump begun on another connection, only whether any has begun since a change is known.
            let own = ctx
                .session
                .dump
                .as_ref()
                .filter(|(db, name, _)| (*db, &name[..]) == (key.db, key.name));
            next_redis_chunk(
                filter,
                own.map_or(stamp & 1 == 1, |(.., begun)| *begun == stamp),
                iterator,
            )
        }
    };
    let (iterator, bytes) = match step {
        Step::Chunk { iterator, bytes } => (iterator, Some(bytes)),
        Step::End => (0, (family == Family::Bloom).then(Vec::new)),
        Step::Stale => return Err(STALE_DUMP),
    };
    if iterator == 0 {
        ctx.session.dump = None;
    }
    ctx.reply.array(2);
    ctx.reply.integer(iterator);
    ctx.reply.bulk_or_null(bytes);
    Ok(())
}

/// Redis's iterator is one more than the offset in the body, and has no room for a dump's id.
fn next_redis_chunk(filter: &Filter, dump_is_intact: bool, iterator: u64) -> Step {
    if filter.cuckoo_header().is_some_and(|header| header.items == 0)
        && (iterator == 0 || dump_is_intact)
    {
        return Step::End;
    }
    let mut bytes = Vec::new();
    match iterator.checked_sub(1) {
        // Our header is Redis's, after a byte that says so.
        None => return Step::Chunk { iterator: 1, bytes: filter.header().split_off(1) },
        Some(_) if !dump_is_intact => return Step::Stale,
        Some(offset) => filter.read_body(offset as usize, REDIS_CHUNK_BYTES, &mut bytes),
    }
    if bytes.is_empty() {
        Step::End
    } else {
        Step::Chunk { iterator: iterator + bytes.len() as u64, bytes }
    }
}

pub fn loadchunk(ctx: &mut Context, family: Family, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    let data = args.at(3);
    let iterator = match parse_integer(args.at(2)) {
        Some(0) | None if family == Family::Cuckoo => return Err(error("Invalid position")),
        parsed => parsed.ok_or("ERR Second argument must be numeric")?,
    };
    let layout = family.find(&ctx.txn, key)?.map(|stored| stored.filter().layout());
    match (layout, iterator) {
        _ if Chunk::is_native(data) => {
            load_native(ctx, family, key, Chunk::decode(data).ok_or(BAD_DATA)?)?
        }
        (None, 1) => begin_loading(ctx, key, read_redis_header(family, data)?, 0)?,
        (None, _) => return Err(NOT_FOUND),
        (Some(_), 1) if family == Family::Cuckoo => return Err(EXISTS),
        (Some(Layout::Native), _) => return Err(BAD_DATA),
        (Some(Layout::Redis), _) => load_redis_chunk(ctx, family, key, iterator, data)?,
    }
    ctx.reply.ok();
    Ok(())
}

fn read_redis_header(family: Family, mut data: &[u8]) -> Result<Blueprint> {
    let (blueprint, refusal) = match family {
        Family::Cuckoo if data.len() != CuckooHeader::LEN => return Err(error("Invalid header")),
        Family::Cuckoo => (
            CuckooHeader::decode(&mut data).and_then(Blueprint::redis_cuckoo),
            error("Couldn't create filter!"),
        ),
        _ => (
            BloomHeader::decode(&mut data).and_then(|header| Blueprint::redis_bloom(&header)),
            BAD_DATA,
        ),
    };
    blueprint.ok().filter(|_| data.is_empty()).ok_or(refusal)
}

fn begin_loading(ctx: &mut Context, key: Key, blueprint: Blueprint, dump_id: u64) -> Result {
    ctx.txn.create_filter(key, blueprint)?;
    Ok(ctx.txn.change_filter(key, FilterChange::BeginLoading { dump_id })?)
}

fn load_native(ctx: &mut Context, family: Family, key: Key, chunk: Chunk) -> Result {
    let stored = family.find(&ctx.txn, key)?;
    let Some(offset) = chunk.offset else {
        if stored.is_some() {
            return Err(EXISTS);
        }
        let blueprint = Blueprint::decode(chunk.data).map_err(|_| BAD_DATA)?;
        if blueprint.is_cuckoo() != (family == Family::Cuckoo) {
            return Err(WRONG_TYPE);
        }
        begin_loading(ctx, key, blueprint, chunk.dump_id)?;
        if chunk.lacks_items {
            readiness::note_refusal(&mut ctx.txn, key)?;
        }
        return Ok(());
    };
    if stored.ok_or(NOT_FOUND)?.loading().ok_or(ALREADY_WHOLE)?.dump_id != chunk.dump_id {
        return Err(error("ERR the chunk belongs to another dump"));
    }
    ctx.txn.change_filter(key, FilterChange::Chunk { offset, bytes: chunk.data }).map_err(|cause| {
        if cause == FilterError::Malformed.into() { BAD_DATA } else { cause.into() }
    })
}

fn load_redis_chunk(
    ctx: &mut Context,
    family: Family,
    key: Key,
    iterator: i64,
    data: &[u8],
) -> Result {
    let stored = family.existing(&ctx.txn, key)?;
    let offset = iterator.saturating_sub(1).saturating_sub(data.len() as i64) as u64;
    match stored.filter().locate(offset as usize, data.len()) {
        Ok(_) => {}
        Err(_) if family == Family::Cuckoo => return Err(error("Couldn't load chunk!")),
        Err(_) if iterator < data.len() as i64 || iterator <= 0 => return Err(BAD_DATA),
        Err(Misplaced::Outside) => return Err(error("ERR invalid offset - no link found")),
        Err(Misplaced::TooLong) => {
            return Err(error("ERR invalid chunk - Too big for current filter"));
        }
    }
    // A primary's snapshot does not say that a filter is half-loaded, so its chunks always apply.
    if stored.loading().is_none() && !ctx.session.is_redis_upstream() {
        let mut present = Vec::new();
        stored.filter().read_body(offset as usize, data.len(), &mut present);
        return if present == data { Ok(()) } else { Err(ALREADY_WHOLE) };
    }
    // Chunks that come out of order leave gaps, which take memory to remember.
    ctx.txn.make_room(0, &[key])?;
    Ok(ctx.txn.change_filter(key, FilterChange::Chunk { offset, bytes: data })?)
}
