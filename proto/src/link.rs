//! A way to a service, over the network or in this process, so that callers have one code path.

use std::task::{Context, Poll};

use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tonic::codegen::{BoxFuture, Service, StdError};
use tonic::service::Routes;
use tonic::transport::Channel;

#[derive(Clone, Debug)]
pub enum Link {
    Remote(Channel),
    Local(Routes),
}

impl Service<Request<Body>> for Link {
    type Response = Response<Body>;
    type Error = StdError;
    type Future = BoxFuture<Self::Response, StdError>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), StdError>> {
        match self {
            Self::Remote(channel) => channel.poll_ready(context).map_err(Into::into),
            Self::Local(_) => Poll::Ready(Ok(())),
        }
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        match self {
            Self::Remote(channel) => {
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
