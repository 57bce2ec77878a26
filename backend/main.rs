fn main() -> std::process::ExitCode {
    inferscope::cli::raise_open_file_limit();
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    limit_malloc_arenas_and_trim();
    inferscope::cli::main()
}

/// By default glibc gives each thread an arena of its own, which stays as large as the most that the thread ever
/// needed. Most of our threads are seldom busy, so this allows one arena for each core. With fewer, pages and scrapes
/// would wait for each other's allocations. It also returns free pages to the system every 30 s, which glibc does
/// by itself only for those at the end of an arena.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "glibc's settings have no safe interface")]
fn limit_malloc_arenas_and_trim() {
    if std::env::var_os("MALLOC_ARENA_MAX").is_none() {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // SAFETY: It takes no pointers, and no other thread has started yet.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, cores as i32) };
    }
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(std::time::Duration::from_secs(30));
            // SAFETY: It takes no pointers, and holds the allocator's own locks.
            unsafe { libc::malloc_trim(0) };
        }
    });
}
