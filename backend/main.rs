fn main() -> std::process::ExitCode {
    inferscope::cli::main()
}
