//! The small working agents behind `serve --demo`.
