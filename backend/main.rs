fn main() -> std::process::ExitCode {
    inferscope::cli::make_room_for_sockets();
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    keep_the_heap_small();
    inferscope::cli::main()
}

/// glibc keeps a heap for each thread, as large as the most that the thread ever needed, and most of our threads
/// are seldom busy. So there is one heap for each core. With fewer, pages and scrapes would wait for each other's
/// allocations. glibc also keeps the free pages in the middle of a heap, until it is asked for them.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "glibc's settings have no safe interface")]
fn keep_the_heap_small() {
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
