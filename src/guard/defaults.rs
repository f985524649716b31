//! The shape that the settings give a filter. `directory_seed` serves unless they fix a seed.

use crate::config::{DefaultLayout, Settings};
use crate::filter::{BloomParams, CuckooParams, Layout};

fn layout(settings: &Settings) -> Layout {
    match settings.filter_layout {
        DefaultLayout::Native => Layout::Native,
        DefaultLayout::Redis => Layout::Redis,
    }
}

pub fn bloom(settings: &Settings, directory_seed: u64) -> BloomParams {
    BloomParams {
        expansion: settings.bf_expansion,
        seed: settings.filter_seed.unwrap_or(directory_seed),
        layout: layout(settings),
        ..BloomParams::new(settings.bf_capacity, settings.bf_error_rate)
    }
}

pub fn cuckoo(settings: &Settings, directory_seed: u64) -> CuckooParams {
    CuckooParams {
        capacity: settings.cf_capacity,
        error_rate: settings.cf_error_rate,
        seed: settings.filter_seed.unwrap_or(directory_seed),
        layout: layout(settings),
        expansion: settings.cf_expansion,
        bucket_size: settings.cf_bucket_size,
        max_iterations: settings.cf_max_iterations,
    }
}
