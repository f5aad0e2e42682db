//! The JSON forms that more than one door shows. They are apart from the stored records, so that either can grow
//! without the other. A form that only one route uses is beside its handler.

mod agent;
mod card_url;
mod event;
mod gateway_url;
mod instance;
mod resolved;
mod settings;
mod validation;

pub use agent::{AgentDetail, AgentItem};
pub use card_url::CardUrl;
pub use event::EventView;
pub use gateway_url::GatewayUrls;
pub use instance::CheckView;
pub use resolved::Resolved;
pub use settings::{OverlayView, ProbeView};
pub use validation::Validation;
