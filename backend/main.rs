/// The system's allocator on Linux keeps a heap for each thread, and seldom gives memory back.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    inferscope::cli::main()
}
