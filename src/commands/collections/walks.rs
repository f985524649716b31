//! Scans and random choices, of hashes and sets alike.

use super::{answer, answer_at_length, reply_item, work_for};
use crate::commands::glob;
use crate::engine::context::{Context, Keyword, integer};
use crate::engine::error::{Result, SYNTAX, error};
use crate::keyspace::{Kind, Record};
use crate::resp::{Args, Reply};

struct ScanOptions<'a> {
    pattern: &'a [u8],
    count: usize,
    with_values: bool,
}

impl<'a> ScanOptions<'a> {
    fn parse(mut rest: Args<'a>, kind: Kind) -> Result<Self> {
        let mut options = Self { pattern: b"*", count: 10, with_values: kind.has_values() };
        while let Some(word) = rest.take() {
            match Keyword::of(word).name() {
                b"MATCH" => options.pattern = glob::checked(rest.take().ok_or(SYNTAX)?)?,
                b"COUNT" => match integer(rest.take().ok_or(SYNTAX)?)? {
                    ..1 => return Err(SYNTAX),
                    count => options.count = count as usize,
                },
                b"NOVALUES" if kind.has_values() => options.with_values = false,
                b"NOVALUES" => return Err(error("ERR NOVALUES option can only be used in HSCAN")),
                _ => return Err(SYNTAX),
            }
        }
        Ok(options)
    }
}

pub fn scan(ctx: &mut Context, args: Args, kind: Kind) -> Result {
    let mut cursor: u64 = str::from_utf8(args.at(2))
        .ok()
        .and_then(|text| text.parse().ok())
        .ok_or("ERR invalid cursor")?;
    // Redis does not read the options if the key is missing.
    let is_missing = ctx.txn.collection(ctx.key(args.at(1)), kind)?.is_empty();
    let options =
        ScanOptions::parse(if is_missing { Args::default() } else { args.from(3) }, kind)?;
    answer_at_length(ctx, args, kind, options.count, |contents, reply| {
        let start = reply.buffer.len();
        let mut seen = 0;
        let mut found = 0;
        loop {
            cursor = contents.scan(cursor, |record| {
                seen += 1;
                if record.field.with_text(|field| glob::matches(options.pattern, field)) {
                    found += 1;
                    reply_item(reply, record.field);
                    if options.with_values {
                        reply_item(reply, record.value);
                    }
                }
            });
            if cursor == 0 || seen >= options.count {
                break;
            }
        }
        reply.insert_at(start, |reply| {
            reply.array(2);
            reply.bulk(itoa::Buffer::new().format(cursor));
            reply.array(if options.with_values { 2 * found } else { found });
        });
    })
}

/// `HRANDFIELD` and `SRANDMEMBER`.
pub fn random(ctx: &mut Context, args: Args, kind: Kind) -> Result {
    let Some(count) = args.get(2) else {
        return answer(ctx, args, kind, |contents, reply| {
            contents.sample(1, |record| reply_item(reply, record.field));
            if contents.is_empty() {
                reply.null();
            }
        });
    };
    let count = integer(count)?;
    if count == i64::MIN {
        return Err(format!(
            "ERR value is out of range, value must between -{0} and {0}",
            i64::MAX
        )
        .into());
    }
    let with_values = match args.len() {
        3 => false,
        4 if kind.has_values() && args.at(3).eq_ignore_ascii_case(b"WITHVALUES") => true,
        _ => return Err(SYNTAX),
    };
    let wanted = count.unsigned_abs() as usize;
    if with_values && wanted > i64::MAX as usize / 2 {
        return Err(error("ERR value is out of range"));
    }
    let begin = |reply: &mut Reply, len: usize| {
        reply.array(if with_values && !reply.resp3 { 2 * len } else { len })
    };
    let write = |reply: &mut Reply, record: Record| {
        if with_values && reply.resp3 {
            reply.array(2);
        }
        reply_item(reply, record.field);
        if with_values {
            reply_item(reply, record.value);
        }
    };
    if count >= 0 {
        return answer_at_length(ctx, args, kind, wanted, |contents, reply| {
            begin(reply, wanted.min(contents.len()));
            contents.sample(wanted, |record| write(reply, record));
        });
    }
    let work = work_for(ctx.txn.collection(ctx.key(args.at(1)), kind)?, wanted);
    ctx.sized(work, |ctx| {
        answer(ctx, args, kind, |contents, reply| {
            begin(reply, if contents.is_empty() { 0 } else { wanted });
            // No item is shorter than an empty string, so an endless reply is refused at once.
            let least_bytes = wanted.saturating_mul(b"$0\r\n\r\n".len());
            reply.overflowed |= !contents.is_empty() && least_bytes > reply.limit;
            for record in contents.random().take(wanted) {
                if reply.overflowed {
                    break;
                }
                write(reply, record);
            }
        })
    })
}
