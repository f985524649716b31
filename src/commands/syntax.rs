//! Turns a row's `syntax` into the tree of arguments from which `redis-cli` makes its hints.

use std::iter::Peekable;

use crate::resp::Reply;

const KEY_NAMES: [&str; 5] = ["key", "newkey", "filter", "source", "destination"];

#[derive(Debug, PartialEq)]
pub struct Argument {
    form: Form,
    optional: bool,
    multiple: bool,
}

#[derive(Debug, PartialEq)]
enum Form {
    Word(&'static str),
    Sequence(Vec<Argument>),
    OneOf(Vec<Argument>),
}

pub fn parse(syntax: &'static str) -> Vec<Argument> {
    let mut rest = syntax;
    let tokens = std::iter::from_fn(move || {
        rest = rest.trim_start();
        let len = match rest.find(['[', ']', '<', '>', '|', '.', ' ']).unwrap_or(rest.len()) {
            0 if rest.starts_with("...") => 3,
            0 => 1,
            len => len,
        };
        let (token, after) = rest.split_at_checked(len)?;
        rest = after;
        Some(token)
    });
    sequence(&mut tokens.peekable())
}

fn sequence(tokens: &mut Peekable<impl Iterator<Item = &'static str>>) -> Vec<Argument> {
    let mut arguments = Vec::new();
    while let Some(token) = tokens.next_if(|token| !["]", ">", "|"].contains(token)) {
        let form =
            if token == "[" || token == "<" { alternatives(tokens) } else { Form::Word(token) };
        arguments.push(Argument {
            form,
            optional: token == "[",
            multiple: tokens.next_if_eq(&"...").is_some(),
        });
    }
    arguments
}

fn alternatives(tokens: &mut Peekable<impl Iterator<Item = &'static str>>) -> Form {
    let mut choices = vec![sequence(tokens)];
    while tokens.next() == Some("|") {
        choices.push(sequence(tokens));
    }
    if choices.len() == 1 {
        return Form::Sequence(choices.remove(0));
    }
    let as_one = |mut arguments: Vec<Argument>| match arguments.len() {
        1 => arguments.remove(0),
        _ => Argument { form: Form::Sequence(arguments), optional: false, multiple: false },
    };
    Form::OneOf(choices.into_iter().map(as_one).collect())
}

impl Argument {
    fn name(&self) -> String {
        match &self.form {
            Form::Word(word) => word.to_lowercase(),
            Form::Sequence(parts) | Form::OneOf(parts) => {
                parts.first().map(Self::name).unwrap_or_default()
            }
        }
    }
}

pub fn write(arguments: &[Argument], reply: &mut Reply) {
    reply.array(arguments.len());
    for argument in arguments {
        let (kind, token, parts) = match &argument.form {
            Form::Word(word) if KEY_NAMES.contains(word) => ("key", None, None),
            Form::Word(word) if word.starts_with(char::is_uppercase) => {
                ("pure-token", Some(word), None)
            }
            Form::Word(_) => ("string", None, None),
            Form::Sequence(parts) => ("block", None, Some(parts)),
            Form::OneOf(parts) => ("oneof", None, Some(parts)),
        };
        let flags: Vec<_> = [("optional", argument.optional), ("multiple", argument.multiple)]
            .into_iter()
            .filter(|(_, is_set)| *is_set)
            .collect();
        reply.map(3 + usize::from(token.is_some()) + usize::from(parts.is_some()));
        ["name", &argument.name(), "type", kind].into_iter().for_each(|word| reply.bulk(word));
        token.into_iter().flat_map(|token| ["token", token]).for_each(|word| reply.bulk(word));
        reply.bulk("flags");
        reply.set(flags.len());
        flags.into_iter().for_each(|(flag, _)| reply.status(flag));
        if let Some(parts) = parts {
            reply.bulk("arguments");
            write(parts, reply);
        }
    }
}
