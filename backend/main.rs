fn main() -> std::process::ExitCode {
    inferscope::cli::make_room_for_sockets();
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    keep_the_heap_small();
    inferscope::cli::main()
}

/// glibc keeps a heap for each thread, as large as the most that the thread ever needed. One heap for all halves
/// the memory in use. It also keeps the free pages in the middle of a heap, until it is asked for them.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "glibc's settings have no safe interface")]
fn keep_the_heap_small() {
    if std::env::var_os("MALLOC_ARENA_MAX").is_none() {
        // SAFETY: It takes no pointers, and no other thread has started yet.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(std::time::Duration::from_secs(30));
            // SAFETY: It takes no pointers, and holds the allocator's own locks.
            unsafe { libc::malloc_trim(0) };
        }
    });
}
