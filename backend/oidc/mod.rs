//! Sign-in through an OpenID Connect provider, by the authorization code flow with PKCE.
//!
//! Nothing of the provider's is cached. Its metadata and keys are fetched for each sign-in, so the server
//! starts without it, and neither an outage nor a new key leaves anything to recover from.

mod attempts;
mod http;
mod person;
mod provider;
mod rules;
mod settings;

pub use attempts::{ATTEMPT_LIFETIME, Attempt};
pub use person::Person;
pub use provider::{Callback, Failure, Provider, SignInRequest};
pub use rules::Rules;
pub use settings::Settings;
