//! What loaders and producers show to a service, and how they know that it will not do.

use headrace_proto::{ConnectError, Credentials, is_untrusted};
use tonic::{Code, Status};

pub fn credentials_or_default(given: &Option<Credentials>) -> Result<Credentials, ConnectError> {
    given.clone().map_or_else(Credentials::from_env, Ok)
}

/// Whether the call failed on the token or the certificate, which waiting does not mend.
pub fn is_denial(status: &Status) -> bool {
    matches!(
        status.code(),
        Code::Unauthenticated | Code::PermissionDenied
    ) || is_untrusted(status)
}
