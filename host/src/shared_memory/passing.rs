//! Passes an open file and a secret through a Unix socket. Neither end ever waits.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd};

use super::Secret;

/// A control message, as the kernel lays it out. Its padding leaves room for a second descriptor.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    descriptors: [c_int; 2],
}

const ONE_DESCRIPTOR: usize = size_of::<libc::cmsghdr>() + size_of::<c_int>();

impl Rights {
    fn empty() -> Self {
        Self {
            // SAFETY: it holds only integers.
            header: unsafe { std::mem::zeroed() },
            descriptors: [-1; 2],
        }
    }

    /// Gives `call` a message of `secret` and these rights, and returns how many bytes it moved.
    fn in_message(
        &mut self,
        secret: &mut Secret,
        call: impl FnOnce(&mut libc::msghdr) -> isize,
    ) -> io::Result<usize> {
        let mut data = libc::iovec {
            iov_base: secret.as_mut_ptr().cast(),
            iov_len: secret.len(),
        };
        // SAFETY: it holds only integers and pointers, which may be null.
        let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
        (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
        message.msg_control = std::ptr::from_mut(self).cast();
        message.msg_controllen = size_of::<Self>() as _;
        usize::try_from(call(&mut message)).map_err(|_| io::Error::last_os_error())
    }
}

pub fn send(socket: BorrowedFd<'_>, mut secret: Secret, file: &File) -> io::Result<()> {
    let mut rights = Rights::empty();
    (rights.header.cmsg_level, rights.header.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
    (rights.header.cmsg_len, rights.descriptors[0]) = (ONE_DESCRIPTOR as _, file.as_raw_fd());
    let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
    // SAFETY: the message points at live buffers of the lengths that it states.
    let send = |message: &mut _| unsafe { libc::sendmsg(socket.as_raw_fd(), message, flags) };
    match rights.in_message(&mut secret, send)? == secret.len() {
        true => Ok(()),
        false => Err(io::ErrorKind::WriteZero.into()),
    }
}

pub fn receive(socket: BorrowedFd<'_>) -> io::Result<(Secret, File)> {
    let (mut rights, mut secret) = (Rights::empty(), Secret::default());
    let flags = libc::MSG_DONTWAIT | libc::MSG_CMSG_CLOEXEC;
    // SAFETY: the message points at live buffers of the lengths that it states.
    let receive = |message: &mut _| unsafe { libc::recvmsg(socket.as_raw_fd(), message, flags) };
    let received = rights.in_message(&mut secret, receive)?;
    let kind = (rights.header.cmsg_level, rights.header.cmsg_type);
    let has_rights = kind == (libc::SOL_SOCKET, libc::SCM_RIGHTS);
    let files = rights.descriptors.map(|descriptor| {
        // SAFETY: the kernel has just opened it for this process, and nothing else owns it.
        (has_rights && descriptor >= 0).then(|| unsafe { File::from_raw_fd(descriptor) })
    });
    match files {
        [Some(file), None] if received == secret.len() => Ok((secret, file)),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}
