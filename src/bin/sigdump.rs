//! The `sigdump` command.

fn main() -> std::process::ExitCode {
    sigdump::cli::main()
}
