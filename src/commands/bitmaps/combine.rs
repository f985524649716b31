//! `BITOP`.

use crate::engine::context::{Context, Keyword};
use crate::engine::error::{Result, SYNTAX, error};
use crate::keyspace::BitOperator;
use crate::resp::Args;

pub fn bitop(ctx: &mut Context, args: Args) -> Result {
    let name = Keyword::of(args.at(1));
    let operator = match name.name() {
        b"AND" => BitOperator::And,
        b"OR" => BitOperator::Or,
        b"XOR" => BitOperator::Xor,
        b"NOT" => BitOperator::Not,
        b"DIFF" => BitOperator::Diff,
        b"DIFF1" => BitOperator::Diff1,
        b"ANDOR" => BitOperator::AndOr,
        b"ONE" => BitOperator::One,
        _ => return Err(SYNTAX),
    };
    let sources: Vec<_> = args.from(3).iter().map(|name| ctx.key(name)).collect();
    match (operator, sources.len()) {
        (BitOperator::Not, 2..) => {
            return Err(error("ERR BITOP NOT must be called with a single source key."));
        }
        (BitOperator::Diff | BitOperator::Diff1 | BitOperator::AndOr, 1) => {
            let name = name.name().escape_ascii();
            return Err(
                format!("ERR BITOP {name} must be called with at least two source keys.").into()
            );
        }
        _ => {}
    }
    let mut longest = 0;
    let mut total = 0;
    for &source in &sources {
        let len = ctx.txn.read_bits(source)?.unwrap_or_default().size();
        longest = longest.max(len);
        total += len;
    }
    let destination = ctx.key(args.at(2));
    ctx.sized(total, |ctx| ctx.txn.combine_bitmaps(destination, operator, &sources, longest))?;
    ctx.reply.integer(longest);
    Ok(())
}
