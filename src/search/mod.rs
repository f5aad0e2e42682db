//! Text and vector ranking.
