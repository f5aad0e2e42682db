/// The system's allocator keeps the buffers of every index commit, and so holds more memory.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    callsign::run()
}
