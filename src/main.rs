fn main() -> std::process::ExitCode {
    callsign::run()
}
