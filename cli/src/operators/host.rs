//! Starts hosts and calls operators in them. `headrace/_host.py` is the other side.
//!
//! Lines of JSON go over a socket, which is the host's standard input. Arrays go as an Arrow stream
//! through the *mailbox*, a file in memory that is its standard output: the inputs, and then the
//! result in their place. Rows never touch a disk.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result, anyhow, bail, ensure};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use headrace_settings::Span;
use headrace_table::ColumnType;
use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Deserialize;
use serde_json::json;

/// Run by `python -c`, because the package that holds the rest may be what is missing.
const LAUNCHER: &str = r#"
import importlib.util, sys
sys.path[:] = [folder for folder in sys.path if folder]  # the user's folder must not shadow ours
if importlib.util.find_spec("headrace") is None:
    sys.exit(f"error: {sys.executable} lacks the package headrace; install it, or set HEADRACE_PYTHON")
from headrace._host import main
main(sys.argv[1:])
"#;

/// What `@headrace.operator` said of a function.
#[derive(Clone, PartialEq, Deserialize)]
pub struct Declaration {
    pub name: String,
    pub version: String,
    pub returns: ColumnType,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply {
    /// The modules are imported.
    Ready(Vec<Declaration>),
    /// The result is in the mailbox.
    Done,
    Failed(String),
}

/// As many hosts of the same modules as have been needed at once.
pub struct Hosts {
    launch: Launch,
    declarations: Vec<Declaration>,
    idle: Mutex<Vec<Host>>,
}

struct Launch {
    python: PathBuf,
    modules: Vec<String>,
    timeout: Span,
}

impl Hosts {
    /// Starts the first, so that a module that cannot be imported is found at once.
    pub fn start(python: &Path, modules: &[String], timeout: Span) -> Result<Self> {
        ensure!(!timeout.0.is_zero(), "--operator-timeout must be above 0");
        let launch = Launch {
            python: python.to_owned(),
            modules: modules.to_vec(),
            timeout,
        };
        let host = Host::start(&launch)?;
        Ok(Self {
            launch,
            declarations: host.declarations.clone(),
            idle: Mutex::new(vec![host]),
        })
    }

    pub fn declarations(&self) -> &[Declaration] {
        &self.declarations
    }

    pub fn call(&self, operator: &Declaration, inputs: &[ArrayRef]) -> Result<ArrayRef> {
        let mut host = self.take()?;
        let outcome = match host.declarations.contains(operator) {
            true => host.call(&operator.name, inputs)?,
            false => Err("its module has changed it since this process started; restart it".into()),
        };
        self.idle.lock().push(host);
        outcome.map_err(|traceback| anyhow!(traceback))
    }

    fn take(&self) -> Result<Host> {
        // One that was killed while it was idle, as for memory, is no fault of the next job's.
        while let Some(mut host) = self.idle.lock().pop() {
            if host.process.try_wait()?.is_none() {
                return Ok(host);
            }
        }
        Host::start(&self.launch)
    }
}

struct Host {
    process: Child,
    /// As the modules were when it started.
    declarations: Vec<Declaration>,
    socket: BufReader<UnixStream>,
    mailbox: File,
    timeout: Span,
}

impl Host {
    fn start(launch: &Launch) -> Result<Self> {
        let (socket, other_end) = UnixStream::pair()?;
        socket.set_read_timeout(Some(launch.timeout.0))?;
        let mailbox = File::from(memfd_create("headrace-operator", MemfdFlags::CLOEXEC)?);
        let process = Command::new(&launch.python)
            .args(["-c", LAUNCHER])
            .args(&launch.modules)
            .stdin(OwnedFd::from(other_end))
            .stdout(mailbox.try_clone()?)
            // Ctrl-C must not reach it while the worker drains, and its children must end with it.
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot run {}", launch.python.display()))?;
        let mut host = Self {
            process,
            declarations: Vec::new(),
            socket: BufReader::new(socket),
            mailbox,
            timeout: launch.timeout,
        };
        let problem = || format!("cannot import {}", launch.modules.join(", "));
        match host.reply().with_context(problem)? {
            Reply::Ready(declarations) => {
                host.declarations = declarations;
                Ok(host)
            }
            Reply::Failed(traceback) => bail!("{}: {traceback}", problem()),
            Reply::Done => bail!("Python answered out of turn"),
        }
    }

    /// The inner error is the operator's. After the outer one, the host is of no more use.
    fn call(&mut self, operator: &str, inputs: &[ArrayRef]) -> Result<Result<ArrayRef, String>> {
        let inputs = RecordBatch::try_from_iter(inputs.iter().map(|input| ("", input.clone())))?;
        self.mailbox.rewind()?;
        let mut writer = StreamWriter::try_new_buffered(&self.mailbox, inputs.schema_ref())?;
        writer.write(&inputs)?;
        writer.finish()?;
        drop(writer);
        let request = json!({ "operator": operator, "bytes": self.mailbox.stream_position()? });
        (self.socket.get_mut()).write_all(format!("{request}\n").as_bytes())?;
        match self.reply()? {
            Reply::Done => self.result().map(Ok),
            Reply::Failed(traceback) => Ok(Err(traceback)),
            Reply::Ready(_) => bail!("Python answered out of turn"),
        }
    }

    fn result(&mut self) -> Result<ArrayRef> {
        self.mailbox.rewind()?;
        let batch = StreamReader::try_new_buffered(&self.mailbox, None)?.next();
        let result = batch
            .transpose()?
            .and_then(|batch| batch.columns().first().cloned());
        result.context("Python sent no result")
    }

    fn reply(&mut self) -> Result<Reply> {
        let mut line = String::new();
        match self.socket.read_line(&mut line) {
            Ok(1..) => Ok(serde_json::from_str(&line)?),
            Err(error) if error.kind() == ErrorKind::WouldBlock => bail!(
                "Python took over {}, and was stopped; if it needs longer, raise --operator-timeout",
                self.timeout
            ),
            Ok(0) | Err(_) => bail!(
                "the Python process ended with {}; its last output is on this process's standard error",
                self.end()?
            ),
        }
    }

    fn end(&mut self) -> std::io::Result<std::process::ExitStatus> {
        // It fails if they have all ended already.
        let _ = kill_process_group(Pid::from_child(&self.process), Signal::KILL);
        self.process.wait()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.end();
    }
}
