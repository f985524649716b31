#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const MIN_RETURNED_KIB: std::ffi::c_long = 64;

fn main() -> std::process::ExitCode {
    // By default only whole huge pages go back to the system, which strands what growing tables free.
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_min_size, MIN_RETURNED_KIB);
    // Large filters ask for huge pages, which `small-heap-pages` has banned along with the heap's.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(false);
    bloomgate::run()
}
