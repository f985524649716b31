//! Bloomgate against what was recorded from Redis 8.8 with RedisBloom 8.8.

#[path = "../support/mod.rs"]
mod support;

mod collections;
mod fixtures;
mod transcripts;
