//! `headrace io-report`: sums up a trace that `--io-trace` wrote.

use std::io::{self, Write};
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::Result;
use headrace_settings::Size;
use headrace_table::storage::IoReport;

const BAR_WIDTH: f64 = 30.0;

#[derive(clap::Args)]
pub struct Args {
    /// A file that `--io-trace FILE` wrote, or is writing
    trace: PathBuf,
    /// How many stretches of time to show queue depth for
    #[arg(long, value_name = "N", default_value = "20")]
    slices: NonZero<u16>,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(_config: &Path, args: Args) -> Result<()> {
    let report = IoReport::read(&args.trace, args.slices)?;
    let out = &mut io::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?;
    } else if report.operations.is_empty() {
        writeln!(out, "The trace holds no operations.")?;
    } else {
        print_operations(out, &report)?;
        print_reads(out, &report)?;
        print_timeline(out, &report)?;
    }
    Ok(())
}

fn print_operations(out: &mut impl Write, report: &IoReport) -> io::Result<()> {
    writeln!(
        out,
        "operation      count   failed       bytes   median ms      p99 ms"
    )?;
    for kind in &report.operations {
        writeln!(
            out,
            "{:<9} {:>10} {:>8} {:>11} {:>11.2} {:>11.2}",
            kind.op,
            kind.count,
            kind.failed,
            Size(kind.bytes).to_string(),
            kind.median_seconds * 1e3,
            kind.p99_seconds * 1e3
        )?;
    }
    Ok(())
}

fn print_reads(out: &mut impl Write, report: &IoReport) -> io::Result<()> {
    if report.reads == 0 {
        return Ok(());
    }
    writeln!(
        out,
        "\n{} reads of data files, {} on average; {:.0}% sequential; {} of {} over-read",
        report.reads,
        Size(report.read_bytes / report.reads),
        100.0 * report.sequential_share,
        Size(report.over_read_bytes),
        Size(report.read_bytes)
    )?;
    writeln!(out, "\nsize up to     reads       bytes")?;
    for class in &report.read_sizes {
        writeln!(
            out,
            "{:>10} {:>9} {:>11}{}",
            Size(class.up_to_bytes).to_string(),
            class.reads,
            Size(class.bytes).to_string(),
            bar(class.reads as f64 / report.reads as f64)
        )?;
    }
    Ok(())
}

fn print_timeline(out: &mut impl Write, report: &IoReport) -> io::Result<()> {
    let depths = report.timeline.iter().map(|slice| slice.mean_queue_depth);
    let deepest = depths.fold(1.0, f64::max);
    writeln!(
        out,
        "\n   second  operations       bytes   max depth  mean depth"
    )?;
    for slice in &report.timeline {
        writeln!(
            out,
            "{:>9.3} {:>11} {:>11} {:>11} {:>11.2}{}",
            slice.start_seconds,
            slice.operations,
            Size(slice.bytes).to_string(),
            slice.max_queue_depth,
            slice.mean_queue_depth,
            bar(slice.mean_queue_depth / deepest)
        )?;
    }
    Ok(())
}

fn bar(share: f64) -> String {
    match (share * BAR_WIDTH).round() as usize {
        0 => String::new(),
        length => format!("  {}", "#".repeat(length)),
    }
}
