//! A way to a service, over the network or in this process, so that callers have one code path.

use std::task::{Context, Poll};

use tonic::body::Body;
use tonic::codegen::http::{HeaderValue, Request, Response, header};
use tonic::codegen::{BoxFuture, Service, StdError};
use tonic::service::Routes;
use tonic::transport::Channel;

#[derive(Clone, Debug)]
pub enum Link {
    Remote(Channel),
    /// Every call carries this `Authorization` header.
    Authorized(Channel, HeaderValue),
    Local(Routes),
}

impl Service<Request<Body>> for Link {
    type Response = Response<Body>;
    type Error = StdError;
    type Future = BoxFuture<Self::Response, StdError>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), StdError>> {
        match self {
            Self::Remote(channel) | Self::Authorized(channel, _) => {
                channel.poll_ready(context).map_err(Into::into)
            }
            Self::Local(_) => Poll::Ready(Ok(())),
        }
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        if let Self::Authorized(_, token) = self {
            let headers = request.headers_mut();
            headers.insert(header::AUTHORIZATION, token.clone());
        }
        match self {
            Self::Remote(channel) | Self::Authorized(channel, _) => {
                let reply = channel.call(request);
                Box::pin(async { Ok(reply.await?) })
            }
            Self::Local(routes) => {
                let reply = routes.call(request);
                Box::pin(async { Ok(reply.await?) })
            }
        }
    }
}
