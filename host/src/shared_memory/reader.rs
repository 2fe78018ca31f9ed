//! The trainer's end: it takes the memory, and borrows ranges of it.

use std::io;
use std::net::Shutdown;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;

use parking_lot::Mutex;

use super::mapping::Mapping;
use super::{Lent, Secret, door_address, passing, random_secret};

/// Any process of the machine can call at a door, and must not keep the trainer there.
const MOST_CALLERS: usize = 64;

/// Where a worker can leave memory for this process.
pub struct Door {
    pub name: Secret,
    listener: UnixListener,
}

pub struct Reader {
    pub secret: Secret,
    mapping: Mapping,
    /// The numbers of the loans that have ended.
    returned: Mutex<Vec<u64>>,
    /// Its end tells the writer that the reader has gone.
    line: UnixStream,
}

/// A range that the writer has filled, and leaves alone until it is returned.
pub struct Loan {
    reader: Arc<Reader>,
    number: u64,
    range: Range<usize>,
}

impl Door {
    pub fn open() -> io::Result<Self> {
        let name = random_secret();
        let address = SocketAddr::from_abstract_name(door_address(&name))?;
        let listener = UnixListener::bind_addr(&address)?;
        listener.set_nonblocking(true)?;
        Ok(Self { name, listener })
    }

    /// Takes the memory that has been left with `secret`. It does not wait for any.
    pub fn accept(self, secret: &[u8]) -> io::Result<Arc<Reader>> {
        for line in self.listener.incoming().take(MOST_CALLERS) {
            let line = line?;
            if let Ok((shown, file)) = passing::receive(line.as_fd())
                && shown == secret
            {
                return Ok(Arc::new(Reader {
                    secret: shown,
                    mapping: Mapping::open(&file)?,
                    returned: Mutex::default(),
                    line,
                }));
            }
        }
        Err(io::ErrorKind::NotFound.into())
    }
}

impl Reader {
    /// The range that [`Writer::lend`](super::Writer::lend) gave, if it lies within the memory.
    pub fn borrow(self: &Arc<Self>, Lent { loan, range }: Lent) -> Option<Loan> {
        let range = usize::try_from(range.start).ok()?..usize::try_from(range.end).ok()?;
        let (reader, number) = (self.clone(), loan);
        (range.start < range.end && range.end <= self.mapping.len()).then(|| Loan {
            reader,
            number,
            range,
        })
    }

    /// What to pass to [`Writer::take_back`](super::Writer::take_back), once.
    pub fn take_returned(&self) -> Vec<u64> {
        std::mem::take(&mut self.returned.lock())
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        // Closing would not be enough if a forked child had a copy of the socket.
        let _ = self.line.shutdown(Shutdown::Both);
    }
}

impl AsRef<[u8]> for Loan {
    #[allow(unsafe_code)]
    fn as_ref(&self) -> &[u8] {
        // SAFETY: only the writer can change the memory, and it does not until `drop` returns the range.
        unsafe { self.reader.mapping.read(self.range.clone()) }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.reader.returned.lock().push(self.number);
    }
}
