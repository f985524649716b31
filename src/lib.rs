//! Bloomgate: a Redis-compatible server for Bloom filters and their relatives.

pub mod cli;
