//! Every flag is also an environment variable.

use clap::parser::ValueSource;

use super::table;

pub fn add_to(command: clap::Command) -> clap::Command {
    let with_variable = |arg: clap::Arg| match arg.get_long() {
        Some(flag) => {
            let variable = format!("BLOCKSIEVE_{}", flag.to_uppercase().replace('-', "_"));
            let is_switch = !arg.get_action().takes_values();
            // Values stay out of --help, since some are secret.
            let arg = arg.env(variable).hide_env(true);
            if is_switch { arg.value_parser(clap::builder::BoolishValueParser::new()) } else { arg }
        }
        None => arg,
    };
    command.mut_args(with_variable).mut_subcommands(|command| command.mut_args(with_variable))
}

/// A mistyped variable would otherwise leave its setting at the default without a word.
pub fn mention_unknown(command: &clap::Command) {
    let flags = command.get_subcommands().chain([command]).flat_map(clap::Command::get_arguments);
    let known = Vec::from_iter(flags.filter_map(clap::Arg::get_env));
    for (name, _) in std::env::vars_os().filter(|(name, _)| !known.contains(&&**name)) {
        let name = name.to_string_lossy();
        // Kubernetes sets these for a service that is called blocksieve.
        let is_of_a_service =
            name.contains("_SERVICE_") || name.ends_with("_PORT") || name.contains("_PORT_");
        let is_a_hook = cfg!(debug_assertions)
            && ["_CRASH_AT", "_CLOCK_SHIFT"].iter().any(|hook| name.ends_with(hook));
        if name.starts_with("BLOCKSIEVE_") && !is_of_a_service && !is_a_hook {
            tracing::warn!(
                "{} is set, but no command knows it; see --help for the flags",
                table::inert(name)
            );
        }
    }
}

/// A variable that was set for `check` must not divert an import from the store named beside it.
pub fn refuse_a_hidden_server(flags: &clap::ArgMatches) {
    let source = |name: &str| flags.ids().any(|id| id == name).then(|| flags.value_source(name))?;
    let names_a_store = ["store", "data_dir"]
        .into_iter()
        .any(|name| source(name) == Some(ValueSource::CommandLine));
    if names_a_store && source("server") == Some(ValueSource::EnvVariable) {
        let message =
            "BLOCKSIEVE_SERVER is set, and would be used in place of that store; unset it\n";
        clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, message).exit();
    }
}

/// Clap speaks of a flag even where its variable was set, and the user typed no such thing.
pub fn refuse(command: &clap::Command, error: &clap::Error) -> ! {
    if !error.use_stderr() {
        error.exit();
    }
    let typed = Vec::from_iter(std::env::args_os().map(|word| word.to_string_lossy().into_owned()));
    let subcommand = typed.iter().find_map(|word| command.find_subcommand(word)).unwrap_or(command);
    let rendered = error.to_string();
    let (cause, usage) = rendered.split_at(rendered.find("\nUsage:").unwrap_or(rendered.len()));
    let (mut cause, mut usage) = (cause.to_owned(), usage.to_owned());
    for flag in subcommand.get_arguments() {
        let Some((long, variable)) = flag.get_long().zip(flag.get_env()) else { continue };
        let name = format!("--{long}");
        if std::env::var_os(variable).is_none()
            || typed.iter().any(|word| word.split('=').next() == Some(&name))
        {
            continue;
        }
        let value = flag
            .get_value_names()
            .and_then(<[_]>::first)
            .filter(|_| flag.get_action().takes_values());
        let spelt = value.map_or(name.clone(), |value| format!("{name} <{value}>"));
        let variable = variable.to_string_lossy();
        cause = cause
            .replace(&format!("'{spelt}'"), &variable)
            .replace(&format!("{name}:"), &format!("{variable}:"));
        usage = usage.replace(&format!(" {spelt}"), "");
    }
    eprint!("{cause}{usage}");
    std::process::exit(error.exit_code())
}
