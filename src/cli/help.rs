//! Keeps `-h` short: commands by job, and only the usual flags of `serve`.

use std::fmt::Write;

use clap::Command;

const JOBS: [(&str, &[&str]); 5] = [
    ("Ask", &["check", "blocks", "lists", "members"]),
    ("Run", &["demo", "serve", "status"]),
    ("Investigate", &["blockers", "subscribers", "counts", "history"]),
    ("Load and save", &["backfill", "import", "dump", "export", "migrate"]),
    ("Tools", &["load", "simulate", "completions"]),
];

const USUAL_FLAGS: [&str; 10] = [
    "on-demand",
    "stream",
    "backfill",
    "api-key-file",
    "directory",
    "private-network",
    "listen",
    "tokens-file",
    "data-dir",
    "store",
];

pub fn arrange(command: Command) -> Command {
    let mut jobs = String::new();
    for (job, names) in JOBS {
        let _ = writeln!(jobs, "{job}:");
        for found in names.iter().filter_map(|name| command.find_subcommand(name)) {
            let about = found.get_about().unwrap_or_default();
            let _ = writeln!(jobs, "  {:13}{about}", found.get_name());
        }
        jobs.push('\n');
    }
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{jobs}Options:\n{{options}}{{after-help}}"
    );
    let shorten = |flag: clap::Arg| {
        if flag.get_long().is_some_and(|name| USUAL_FLAGS.contains(&name)) {
            flag.help_heading(None)
        } else {
            flag.hide_short_help(true)
        }
    };
    command
        .help_template(template)
        .mut_args(shorten)
        .mut_subcommand("serve", |serve| serve.mut_args(shorten))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_command_has_a_job_and_serve_fits_a_screen() {
        let mut command = crate::cli::command().term_width(100);
        let help = command.render_help().to_string();
        for name in command.get_subcommands().map(|found| found.get_name()) {
            assert!(name == "help" || help.contains(&format!("\n  {name} ")), "{name}");
        }
        let serve = command.find_subcommand_mut("serve").unwrap();
        assert!(serve.render_help().to_string().lines().count() <= 32, "{}", serve.render_help());
        assert!(serve.render_long_help().to_string().contains("--sealed-false-positive-rate"));
    }
}
