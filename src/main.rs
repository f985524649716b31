#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const MIN_RETURNED_KIB: std::ffi::c_long = 64;

fn main() -> std::process::ExitCode {
    // By default only whole huge pages go back to the system, which strands what growing tables free.
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_min_size, MIN_RETURNED_KIB);
    bloomgate::cli::run()
}
