//! Filters as module values.
//!
//! Ours has two string fields, the filter's header and its state, and then its arrays in pieces.
//! If it is being rebuilt, the next generation's header and arrays follow.

use std::io::{self, BufRead};

use super::input::Input;
use super::output::{Output, PIECE_BYTES};
use super::{ModuleType, NATIVE, REDIS_BLOOM, REDIS_CUCKOO, RdbError, Result, field};
use crate::filter::redis::{BloomHeader, CuckooHeader, LayerHeader};
use crate::filter::{Array, Blueprint, Filter, FilterError, Image, RedisHeader};
use crate::keyspace::{FilterImage, StoredFilter};

pub fn write_filter(out: &mut Output, image: FilterImage) -> io::Result<()> {
    let FilterImage { state, current, next, .. } = image;
    match current.redis_header().filter(|_| state.is_empty()) {
        Some(RedisHeader::Bloom(header)) => write_redis_bloom(out, &header, current)?,
        Some(RedisHeader::Cuckoo(header)) => write_redis_cuckoo(out, header, current)?,
        None => {
            out.length(ModuleType { version: current.version, ..NATIVE }.id());
            out.string_field(&current.header)?;
            out.string_field(&state)?;
            current.arrays.into_iter().try_for_each(|array| out.piece_fields(array))?;
            if let Some(next) = next {
                out.string_field(&next.header)?;
                next.arrays.into_iter().try_for_each(|array| out.piece_fields(array))?;
            }
        }
    }
    out.length(field::END);
    Ok(())
}

fn write_redis_bloom(out: &mut Output, header: &BloomHeader, image: Image) -> io::Result<()> {
    out.length(const { REDIS_BLOOM.id() });
    out.unsigned_fields([
        header.count,
        header.layers.len() as u64,
        header.flags.into(),
        header.expansion.into(),
    ]);
    for (layer, array) in header.layers.iter().zip(image.arrays) {
        out.unsigned_fields([layer.capacity]);
        out.double_field(layer.error_rate);
        out.unsigned_fields([layer.hashes.into()]);
        out.double_field(layer.bits_per_item);
        out.unsigned_fields([layer.bits, layer.power_of_two.into()]);
        out.array_field(array)?;
        out.unsigned_fields([layer.count]);
    }
    Ok(())
}

fn write_redis_cuckoo(out: &mut Output, header: CuckooHeader, image: Image) -> io::Result<()> {
    out.length(const { REDIS_CUCKOO.id() });
    out.unsigned_fields([header.tables, header.buckets, header.items, header.deletes]);
    out.unsigned_fields(
        [header.bucket_size, header.max_iterations, header.expansion].map(u64::from),
    );
    for array in image.arrays {
        out.unsigned_fields([array.remaining() as u64 / u64::from(header.bucket_size)]);
        out.array_field(array)?;
    }
    Ok(())
}

/// Skips a filter that is whole and not being rebuilt, and returns the memory that it would take.
pub fn measure_filter(input: &mut Input<impl BufRead>, module: ModuleType) -> Result<usize> {
    if module.name != NATIVE.name {
        return Ok(input.skip_fields()? as usize);
    }
    let blueprint = Blueprint::decode(&input.string_field()?)?;
    if !input.string_field()?.is_empty() {
        return Err(FilterError::Malformed.into());
    }
    // Each piece takes two bytes even if it is empty, so a payload cannot claim any size it likes.
    if (blueprint.initial_bytes() / PIECE_BYTES) as u64 > input.left() {
        return Err(FilterError::Malformed.into());
    }
    input.skip_fields()?;
    Ok(blueprint.initial_bytes())
}

pub fn read_filter(input: &mut Input<impl BufRead>, module: ModuleType) -> Result<StoredFilter> {
    let newest = if module.name == NATIVE.name { NATIVE } else { REDIS_BLOOM };
    if module.version > newest.version {
        return Err(RdbError::Version(module.version));
    }
    let stored = if module.name == NATIVE.name {
        let header = input.string_field()?;
        let state = input.string_field()?;
        StoredFilter::restore(read_pieces(input, &header)?, &state, || {
            let header = input.string_field()?;
            read_pieces(input, &header)
        })?
    } else if module.name == REDIS_BLOOM.name {
        StoredFilter::new(read_redis_bloom(input, module.version)?)
    } else {
        StoredFilter::new(read_redis_cuckoo(input, module.version)?)
    };
    input.end_of_fields()?;
    Ok(stored)
}

fn read_pieces(input: &mut Input<impl BufRead>, header: &[u8]) -> Result<Filter> {
    Blueprint::decode(header)?.build_with(|len| {
        if (len / PIECE_BYTES) as u64 > input.left() {
            return Err(FilterError::Malformed.into());
        }
        let mut array = Array::zeroed(len)?;
        for offset in (0..len).step_by(PIECE_BYTES) {
            input.piece_field(&mut array, offset, PIECE_BYTES.min(len - offset))?;
        }
        Ok(array)
    })
}

fn assemble(blueprint: Blueprint, arrays: Vec<(Array, usize)>) -> Result<Filter> {
    let mut arrays = arrays.into_iter();
    blueprint.build_with(|wanted| match arrays.next() {
        Some((array, len)) if len == wanted => Ok(array),
        _ => Err(FilterError::Malformed.into()),
    })
}

fn read_redis_bloom(input: &mut Input<impl BufRead>, version: u64) -> Result<Filter> {
    let count = input.unsigned_field()?;
    let layers: u64 = input.unsigned_field()?;
    let flags = if version >= 2 { input.unsigned_field()? } else { 0 };
    let expansion = if version >= 4 { input.unsigned_field()? } else { 2 };
    let mut header = BloomHeader { count, flags, expansion, layers: Vec::new() };
    let mut arrays = Vec::new();
    for _ in 0..layers {
        let capacity: u64 = input.unsigned_field()?;
        let error_rate = input.double_field()?;
        let hashes = input.unsigned_field()?;
        let bits_per_item = input.double_field()?;
        let (bits, power_of_two) = match version {
            0 => ((capacity as f64 * bits_per_item) as u64, 0),
            _ => (input.unsigned_field()?, input.unsigned_field()?),
        };
        arrays.push(input.array_field()?);
        let count = input.unsigned_field()?;
        header.layers.push(LayerHeader {
            bits,
            count,
            error_rate,
            bits_per_item,
            hashes,
            capacity,
            power_of_two,
        });
    }
    assemble(Blueprint::redis_bloom(&header)?, arrays)
}

fn read_redis_cuckoo(input: &mut Input<impl BufRead>, version: u64) -> Result<Filter> {
    let tables = input.unsigned_field()?;
    let buckets = input.unsigned_field()?;
    let items = input.unsigned_field()?;
    let mut header = CuckooHeader {
        tables,
        buckets,
        items,
        deletes: 0,
        bucket_size: 2,
        max_iterations: 20,
        expansion: 1,
    };
    if version >= 4 {
        header.deletes = input.unsigned_field()?;
        header.bucket_size = input.unsigned_field()?;
        header.max_iterations = input.unsigned_field()?;
        header.expansion = input.unsigned_field()?;
    }
    let mut arrays = Vec::new();
    for _ in 0..tables {
        if version >= 4 {
            // The table's number of buckets, which its length gives too.
            input.unsigned_field::<u64>()?;
        }
        arrays.push(input.array_field()?);
    }
    assemble(Blueprint::redis_cuckoo(header)?, arrays)
}
