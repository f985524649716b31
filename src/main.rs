#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const MIN_RETURNED_KIB: std::ffi::c_long = 64;
const RESERVED_KIB: std::ffi::c_long = 32 << 10;
const PAGES_KEPT_BY_A_THREAD: std::ffi::c_long = 4;

/// The runtime allocates before `main`, and by then the allocator has made its first reservation.
// SAFETY: the function only stores numbers in the allocator's table of options, so it needs nothing
// that the runtime sets up.
#[allow(unsafe_code)]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
#[used]
static BEFORE_MAIN: extern "C" fn() = tune_allocator;

extern "C" fn tune_allocator() {
    use mimalloc::{option_set, sys};
    // By default only whole huge pages go back to the system, which strands what growing tables free.
    option_set(sys::mi_option_arena_purge_min_size, MIN_RETURNED_KIB);
    // By default it reserves 1 GB at a time, which under `ulimit -v` leaves none for filters.
    option_set(sys::mi_option_arena_reserve, RESERVED_KIB);
    // By default a worker keeps every page that it frees in. Compaction can neither fill those
    // pages nor return them.
    option_set(sys::mi_option_page_max_reclaim, PAGES_KEPT_BY_A_THREAD);
}

/// glibc's own allocator is hardly used, yet it reserves 64 MB for each thread, and that counts
/// towards `ulimit -v`.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
fn keep_glibc_to_one_arena() {
    use std::ffi::c_int;
    const M_ARENA_MAX: c_int = -8;
    // SAFETY: this is glibc's signature. It takes no pointer, and refuses what it does not know.
    unsafe extern "C" {
        safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
    }
    mallopt(M_ARENA_MAX, 1);
}

fn main() -> std::process::ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    keep_glibc_to_one_arena();
    // Large filters ask for huge pages, which `small-heap-pages` has banned along with the heap's.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(false);
    bloomgate::run()
}
