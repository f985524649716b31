//! `SETBIT` and `GETBIT`. A run of them on one key is one batch, whose cache misses overlap.

use smallvec::SmallVec;

use super::{BAD_OFFSET, byte_of, offset_limit, parse_offset, read};
use crate::engine::context::Context;
use crate::engine::error::{Result, error};
use crate::engine::table::Run;
use crate::keyspace::Key;

/// The answers of a batch are the bits of one word.
const BATCH: usize = 64;

#[inline]
fn mask_of(offset: u64) -> u8 {
    0x80 >> (offset % 8)
}

/// `answer` replies to all the requests of a run, or fails having done nothing. After a failure
/// each request is tried alone, so that only those that are at fault get the error.
#[inline]
fn in_batches(ctx: &mut Context, run: Run, answer: impl Fn(&mut Context, Run) -> Result) -> Result {
    if run.count == 1 {
        return answer(ctx, run);
    }
    let width = run.width();
    for first in (0..run.count).step_by(BATCH) {
        let count = BATCH.min(run.count - first);
        let batch =
            Run { args: run.args.range(first * width..(first + count) * width), count, ..run };
        if answer(ctx, batch).is_ok() {
            continue;
        }
        for args in batch.requests() {
            if let Err(error) = answer(ctx, Run { args, count: 1, ..run }) {
                ctx.reply_errors(&error, 1);
            }
        }
    }
    Ok(())
}

pub fn getbit(ctx: &mut Context, run: Run) -> Result {
    in_batches(ctx, run, |ctx, batch| {
        let limit = offset_limit(ctx);
        let mut offsets = SmallVec::<[u64; BATCH]>::new();
        for args in batch.requests() {
            let Some(offset) = parse_offset(args.at(2), limit) else { return Err(BAD_OFFSET) };
            offsets.push(offset);
        }
        let ones = get_bits(ctx, batch.key, &offsets)?;
        if ones.count_ones() as usize != batch.count {
            ctx.gate.admit_absence()?;
        }
        ctx.reply.zeros_and_ones(ones, batch.count);
        Ok(())
    })
}

#[inline]
fn get_bits(ctx: &mut Context, key: Key, offsets: &[u64]) -> Result<u64> {
    read(ctx, key, offsets.len(), |string, _| {
        let string = string.unwrap_or_default();
        offsets.iter().for_each(|&offset| string.prefetch(byte_of(offset)));
        offsets.iter().enumerate().fold(0, |ones, (index, &offset)| {
            ones | u64::from(string.byte(byte_of(offset)) & mask_of(offset) != 0) << index
        })
    })
}

pub fn setbit(ctx: &mut Context, run: Run) -> Result {
    in_batches(ctx, run, |ctx, batch| {
        let limit = offset_limit(ctx);
        let mut writes = SmallVec::<[(u64, u8); BATCH]>::new();
        for args in batch.requests() {
            let Some(offset) = parse_offset(args.at(2), limit) else { return Err(BAD_OFFSET) };
            writes.push(match args.at(3) {
                b"0" => (offset, 0),
                b"1" => (offset, 0xff),
                _ => return Err(error("ERR bit is not an integer or out of range")),
            });
        }
        ctx.txn.read_bits(batch.key)?;
        let bytes = writes.iter().map(|&(offset, _)| byte_of(offset));
        let ones = ctx.txn.edit_bitmap(batch.key, bytes, |editor| {
            writes.iter().enumerate().fold(0, |ones, (index, &(offset, bits))| {
                let old = editor.set_bits(byte_of(offset), mask_of(offset), bits);
                ones | u64::from(old & mask_of(offset) != 0) << index
            })
        })?;
        ctx.reply.zeros_and_ones(ones, batch.count);
        Ok(())
    })
}
