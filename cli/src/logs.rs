//! Logs go to standard error, as text or as one JSON object a line. `HEADRACE_LOG` filters them.

use std::io::IsTerminal;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use headrace_table::Timestamp;
use serde_json::json;
use tracing::{Level, Metadata};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::fmt::writer::MakeWriterExt;

static FORMAT: OnceLock<LogFormat> = OnceLock::new();
static IS_CLOSED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl LogFormat {
    pub fn install(self) {
        FORMAT.get_or_init(|| self);
        // Delta's kernel logs each read, and errors that are handled or reported anyway.
        let usual = |_| "info,delta_kernel=off".into();
        let filter = EnvFilter::try_from_env("HEADRACE_LOG").unwrap_or_else(usual);
        let logs = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_span_events(FmtSpan::CLOSE)
            .with_writer(std::io::stderr.with_filter(is_written));
        match self {
            Self::Text => logs
                .with_target(false)
                .with_ansi(std::io::stderr().is_terminal())
                .init(),
            Self::Json => logs.json().flatten_event(true).init(),
        }
    }
}

/// Headrace's debug spans each end with a line that says how long they took. Libraries' do not.
fn is_written(line: &Metadata<'_>) -> bool {
    let is_own_debug = line.target().starts_with("headrace") && *line.level() == Level::DEBUG;
    !IS_CLOSED.load(Ordering::Relaxed) && (is_own_debug || !line.is_span())
}

/// For when the command is over. Exiting cancels the background tasks that are left, and they
/// would log that as a failure.
pub fn close() {
    IS_CLOSED.store(true, Ordering::Relaxed);
}

/// Writes a line for scripts to standard output, whatever the filter lets through.
pub fn announce(message: &str) {
    match FORMAT.get() {
        // Containers join the two streams, so this line must parse too.
        Some(LogFormat::Json) => println!("{}", json_line("INFO", message)),
        _ => println!("{message}"),
    }
}

/// Says why the command failed, whatever the filter lets through.
pub fn report(error: &anyhow::Error) {
    match FORMAT.get() {
        Some(LogFormat::Json) => eprintln!("{}", json_line("ERROR", &format!("{error:#}"))),
        _ => eprintln!("error: {error:#}"),
    }
}

fn json_line(level: &str, message: &str) -> serde_json::Value {
    let timestamp = Timestamp::now().to_string();
    json!({ "timestamp": timestamp, "level": level, "message": message, "target": "headrace" })
}
