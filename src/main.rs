/// The system's allocator keeps the buffers of every index commit, and is slower at the small ones of a request.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    callsign::run()
}
