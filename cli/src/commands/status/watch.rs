//! `--watch`. It changes no mode of the terminal, so nothing needs restoring however it ends.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use console::{Term, style, truncate_str};

use super::master::Master;
use super::words::duration;
use super::{Args, view};

const PAUSE: Duration = Duration::from_secs(1);

const CLEAR_SCREEN: &str = "\x1b[2J";
const GO_HOME: &str = "\x1b[H";
const CLEAR_LINE: &str = "\x1b[2K";
const CLEAR_BELOW: &str = "\x1b[J";

pub async fn run(master: &Master, args: &Args) -> Result<()> {
    let mut terminal = Term::stdout();
    let redraws = terminal.is_term() && !args.json;
    if redraws {
        write!(terminal, "{CLEAR_SCREEN}")?;
    }
    let mut last_answered = None;
    loop {
        let answer = master.status(&args.job).await;
        if answer.is_ok() {
            last_answered = Some(Instant::now());
        }
        match answer {
            Ok(answer) if args.json => writeln!(terminal, "{}", answer.json)?,
            Ok(answer) if redraws => draw(&mut terminal, view::lines(&answer.status))?,
            Ok(answer) => writeln!(terminal, "{}\n", view::lines(&answer.status).join("\n"))?,
            Err(error) if redraws => {
                let silence = last_answered.map_or(String::new(), |time| {
                    format!(" for {}", duration(time.elapsed().as_secs_f64().round()))
                });
                let headline = format!("No status{silence}. Trying again.");
                // Not cut to the screen's width, since its remedy comes last.
                let headline = style(headline).red().bold();
                write!(terminal, "{GO_HOME}{CLEAR_BELOW}{headline}\n{error:#}\n")?;
            }
            Err(error) => eprintln!("error: {error:#}"),
        }
        tokio::time::sleep(PAUSE).await;
    }
}

/// Writes over the last frame, cut to the screen so that the headline never scrolls away.
fn draw(terminal: &mut Term, mut lines: Vec<String>) -> std::io::Result<()> {
    let (height, width) = terminal.size();
    let room = usize::from(height).max(3) - 1;
    if lines.len() > room {
        let hidden = lines.drain(room - 1..).count();
        lines.push(format!(
            "({hidden} more lines: enlarge the window, or use --job)"
        ));
    }
    let mut frame = GO_HOME.to_owned();
    for line in &lines {
        frame.extend([CLEAR_LINE, &truncate_str(line, width.into(), "…"), "\n"]);
    }
    terminal.write_all((frame + CLEAR_BELOW).as_bytes())
}
