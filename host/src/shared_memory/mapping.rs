//! Sealed anonymous memory, mapped into this process.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};

/// Its memory cannot shrink, so every byte of it stays valid until it is dropped.
pub struct Mapping {
    start: *mut u8,
    len: usize,
}

// SAFETY: it is plain memory, and the methods that touch it are unsafe.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

fn check(result: c_int) -> io::Result<c_int> {
    match result {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(result),
    }
}

impl Mapping {
    /// New memory that only this mapping can write to. It takes no pages until [`Self::back`].
    pub fn create(len: usize) -> io::Result<(Self, File)> {
        let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
        // SAFETY: the name is a C string, and the new descriptor has no other owner.
        let file = unsafe {
            let made = libc::syscall(libc::SYS_memfd_create, c"headrace-tensors".as_ptr(), flags);
            File::from_raw_fd(check(made as c_int)?)
        };
        file.set_len(len as u64)?;
        let mapping = Self::map(&file, len, libc::PROT_READ | libc::PROT_WRITE)?;
        let seals =
            libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_FUTURE_WRITE | libc::F_SEAL_SEAL;
        // SAFETY: this takes no pointers.
        check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, seals) })?;
        Ok((mapping, file))
    }

    /// Maps another process's memory, to read.
    pub fn open(file: &File) -> io::Result<Self> {
        // SAFETY: this takes no pointers.
        let seals = check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GET_SEALS) })?;
        if seals & libc::F_SEAL_SHRINK == 0 {
            return Err(io::Error::other("the memory is not sealed"));
        }
        let len = usize::try_from(file.metadata()?.len()).map_err(io::Error::other)?;
        Self::map(file, len, libc::PROT_READ)
    }

    fn map(file: &File, len: usize, access: c_int) -> io::Result<Self> {
        let (anywhere, descriptor) = (std::ptr::null_mut(), file.as_raw_fd());
        // SAFETY: the kernel picks an unused address, so no memory of ours is touched.
        let start = unsafe { libc::mmap(anywhere, len, access, libc::MAP_SHARED, descriptor, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // A forked child would otherwise keep the memory alive.
        // SAFETY: this is the range just mapped, and the advice does not change its bytes.
        unsafe { libc::madvise(start, len, libc::MADV_DONTFORK) };
        let start = start.cast();
        Ok(Self { start, len })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Gives `range` its pages. A lack of memory is then an error here, and not SIGBUS in a write.
    pub fn back(&self, file: &File, range: Range<usize>) -> io::Result<()> {
        assert!(range.start <= range.end && range.end <= self.len);
        let (offset, len) = (range.start as libc::off_t, range.len() as libc::off_t);
        // SAFETY: the range is within the mapping, and neither call changes its bytes.
        unsafe {
            // This also saves a fault for each page, but Linux refuses it before 5.14.
            let start = self.start.add(range.start).cast();
            if libc::madvise(start, range.len(), libc::MADV_POPULATE_WRITE) != 0 {
                check(libc::fallocate(file.as_raw_fd(), 0, offset, len))?;
            }
        }
        Ok(())
    }

    /// # Safety
    /// The mapping must be from [`Self::create`], and nobody else may be using those bytes.
    pub unsafe fn write(&self, offset: usize, bytes: &[u8]) {
        assert!(offset <= self.len && bytes.len() <= self.len - offset);
        // SAFETY: the range is within the mapping, and the caller has it to itself.
        unsafe {
            std::ptr::copy_nonoverlapping(bytes.as_ptr(), self.start.add(offset), bytes.len())
        }
    }

    /// # Safety
    /// Nobody may write to `range` while the slice is in use.
    pub unsafe fn read(&self, range: Range<usize>) -> &[u8] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is within the mapping, and the caller knows that it does not change.
        unsafe { std::slice::from_raw_parts(self.start.add(range.start), range.len()) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and every slice of it has borrowed `self`.
        unsafe { libc::munmap(self.start.cast(), self.len) };
    }
}
