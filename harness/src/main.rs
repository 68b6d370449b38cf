//! The `opdiff` command.

fn main() -> std::process::ExitCode {
    opdiff::internal::main()
}
