//! Parses a definitions file into the steps that import it, ordered so that each step finds what it refers to.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;
use serde_json::value::RawValue;
use warren_machine::Value;
use warren_machine::catalog::{
    Binding, Command, DEFAULT_VHOST, DELAYED_TYPE, EVENT_EXCHANGE, Limit, LimitScope, Owner, QUEUE_TYPE,
    RESERVED_PREFIX, Resource, STANDARD_EXCHANGES, Tier,
};
use warren_machine::routing::ExchangeKind;

use super::{FILE_BYTES_MAX, Skipped, name_item};
use crate::broker::{BindingSpec, Error, ExchangeSpec, QueueSpec, keys_without_a_feature};
use crate::json::form;

/// What RabbitMQ keeps about itself among the global parameters.
const PRIVATE_PARAMETERS: [&str; 2] = ["internal_cluster_id", "imported_definition_hash"];

/// An exchange that RabbitMQ creates by itself and Warren lacks. A file has only its bindings.
const LOG_EXCHANGE: &str = "amq.rabbitmq.log";

/// What a file asks for, before anything has been checked against the cluster.
pub(super) struct Plan {
    /// Each step, with the label by which an error names its item.
    pub(super) steps: Vec<(String, ImportStep)>,
    pub(super) skipped: Vec<Skipped>,
}

/// A catalog command, or a form that needs a running broker to become one.
pub(super) enum ImportStep {
    Ready(Command),
    /// A user, with the user name.
    User(String, form::User),
    /// An exchange, with its virtual host.
    Exchange(String, ExchangeSpec),
    /// A queue, with its virtual host.
    Queue(String, QueueSpec),
}

impl ImportStep {
    /// Steps are taken in the order of their sections, but for those that this puts later.
    fn phase(&self) -> u8 {
        match self {
            Self::Ready(
                Command::PutVhost(_)
                | Command::PutTopicPermission(_)
                | Command::SetLimit { holder: LimitScope::User(_), .. },
            )
            | Self::User(..) => 0,
            // An exported virtual host may have more queues than its limit allows.
            Self::Ready(Command::SetLimit { limit: Limit::Queues, .. }) => 2,
            // These include the permissions that are given with a user, which must follow the topic permissions.
            _ => 1,
        }
    }
}

/// Whether a section concerns the whole cluster, or can be imported into one virtual host.
#[derive(PartialEq)]
enum Scope {
    Cluster,
    Vhost,
}

type Reader = fn(&mut Planner<'_>, &Item<'_>) -> Result<(), Error>;

/// The sections, in the order of their import. A large import takes effect in parts, so restrictions come before what
/// they restrict: topic permissions before permissions, and policies before queues.
const SECTIONS: [(&str, Scope, Reader); 10] = [
    ("vhosts", Scope::Cluster, |planner, item| planner.vhost(item)),
    ("users", Scope::Cluster, |planner, item| planner.user(item)),
    ("topic_permissions", Scope::Cluster, |planner, item| planner.topic_permission(item)),
    ("permissions", Scope::Cluster, |planner, item| planner.permission(item)),
    ("global_parameters", Scope::Cluster, |planner, item| planner.global_parameter(item)),
    ("parameters", Scope::Vhost, |planner, item| planner.parameter(item)),
    ("policies", Scope::Vhost, |planner, item| planner.policy(item)),
    ("exchanges", Scope::Vhost, |planner, item| planner.exchange(item)),
    ("queues", Scope::Vhost, |planner, item| planner.queue(item)),
    ("bindings", Scope::Vhost, |planner, item| planner.binding(item)),
];

impl Plan {
    pub(super) fn of(file: &[u8], into: Option<&str>) -> Result<Self, Error> {
        let mut sections = parse(file).map_err(Error::Unacceptable)?;
        let plan = Self { steps: Vec::new(), skipped: Vec::new() };
        let mut planner = Planner { plan, into, left_out: BTreeSet::new() };
        for (section, scope, read) in SECTIONS {
            let Some(list) = sections.remove(section) else { continue };
            let items = items_of(list).ok_or_else(|| Error::Unacceptable(format!("{section}: expected a list")))?;
            if into.is_some() && scope == Scope::Cluster && !items.is_empty() {
                planner.skip(section, "these are not imported into one virtual host");
                continue;
            }
            for (index, text) in items.into_iter().enumerate() {
                let not_json = |error| Error::Unacceptable(format!("{section}[{index}]: not_json: {error}"));
                let fields = &serde_json::from_str(text.get()).map_err(not_json)?;
                let item = Item::new(section, index, fields);
                form::expect_object(fields)
                    .and_then(|()| read(&mut planner, &item))
                    .map_err(|it| name_item(&item.label, it))?;
            }
        }
        for (section, _) in sections.iter().filter(|(_, it)| items_of(it).is_some_and(|items| !items.is_empty())) {
            planner.skip(section, "definitions have no such section");
        }
        planner.plan.steps.sort_by_key(|(_, step)| step.phase());
        Ok(planner.plan)
    }
}

/// The text of each section. Items are parsed one at a time, since they take ten times the memory of their text.
fn parse(file: &[u8]) -> Result<BTreeMap<String, &RawValue>, String> {
    if file.len() > FILE_BYTES_MAX {
        return Err(format!("the definitions are larger than {FILE_BYTES_MAX} bytes"));
    }
    // UTF-16 without a byte order mark can pass for UTF-8, but for its zeros.
    let text = str::from_utf8(file).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or("the definitions are not UTF-8 text; if they were saved as UTF-16, save them as UTF-8")?;
    let text = text.trim_start_matches('\u{feff}');
    let not_json = |error| format!("not_json: {error}");
    if text.trim_start().starts_with('{') {
        return serde_json::from_str(text).map_err(not_json);
    }
    serde_json::from_str::<Json>(text).map_err(not_json)?;
    Err("not_json: the definitions must be a JSON object".to_owned())
}

/// The text of each item, if the section is a list or null.
fn items_of(section: &RawValue) -> Option<Vec<&RawValue>> {
    serde_json::from_str::<Option<_>>(section.get()).ok().map(Option::unwrap_or_default)
}

/// One entry of a section.
struct Item<'a> {
    /// Such as `queues[3] (name 'orders', vhost '/')`.
    label: String,
    fields: &'a Json,
}

impl<'a> Item<'a> {
    fn new(section: &str, index: usize, fields: &'a Json) -> Self {
        let naming = ["component", "name", "user", "source", "destination", "vhost"].into_iter();
        let names: Vec<_> = naming.filter_map(|field| Some(format!("{field} '{}'", fields[field].as_str()?))).collect();
        let names = if names.is_empty() { String::new() } else { format!(" ({})", names.join(", ")) };
        Self { label: format!("{section}[{index}]{names}"), fields }
    }

    fn text(&self, field: &str) -> Result<&'a str, Error> {
        self.fields[field].as_str().ok_or_else(|| Error::Unacceptable(format!("'{field}' is missing, or no string")))
    }

    /// Whether the item leaves out `durable`. In a file, unlike in a request, that means durable.
    fn is_durable_by_default(&self) -> bool {
        self.fields.get("durable").is_none()
    }
}

struct Planner<'a> {
    plan: Plan,
    into: Option<&'a str>,
    /// The queues and exchanges that were skipped, with their virtual hosts. Their bindings are skipped too.
    left_out: BTreeSet<(String, Resource)>,
}

impl Planner<'_> {
    fn vhost(&mut self, item: &Item<'_>) -> Result<(), Error> {
        let name = item.text("name")?;
        let mut fields = item.fields.clone();
        let mut defaults_to_streams = false;
        for pointer in ["/default_queue_type", "/metadata/default_queue_type"] {
            if let Some(queue_type) = fields.pointer_mut(pointer).filter(|queue_type| **queue_type == "stream") {
                *queue_type = Json::Null;
                defaults_to_streams = true;
            }
        }
        if defaults_to_streams {
            self.skip(&item.label, "its default queue type is left out: Warren has no streams");
        }
        let mut form: form::Vhost = form::read(&fields)?;
        let limits = form.take_limits(name)?;
        self.add(item, form.command(name)?);
        self.add(item, Command::Batch(limits));
        Ok(())
    }

    fn user(&mut self, item: &Item<'_>) -> Result<(), Error> {
        let name = item.text("name")?;
        let mut form: form::User = form::read(item.fields)?;
        let permissions = form.take_permissions(name)?;
        self.plan.steps.push((item.label.clone(), ImportStep::User(name.to_owned(), form)));
        self.add(item, Command::Batch(permissions));
        if let Some(limits) = item.fields.get("limits") {
            self.add(item, form::limits(&LimitScope::User(name.to_owned()), limits.clone())?);
        }
        Ok(())
    }

    fn permission(&mut self, item: &Item<'_>) -> Result<(), Error> {
        self.add(item, form::read::<form::Permission>(item.fields)?.command(item.text("vhost")?, item.text("user")?)?);
        Ok(())
    }

    fn topic_permission(&mut self, item: &Item<'_>) -> Result<(), Error> {
        let form: form::TopicPermission = form::read(item.fields)?;
        self.add(item, form.command(item.text("vhost")?, item.text("user")?)?);
        Ok(())
    }

    fn global_parameter(&mut self, item: &Item<'_>) -> Result<(), Error> {
        let name = item.text("name")?;
        if !PRIVATE_PARAMETERS.contains(&name) {
            self.add(item, form::read::<form::Parameter>(item.fields)?.global(name)?);
        }
        Ok(())
    }

    fn parameter(&mut self, item: &Item<'_>) -> Result<(), Error> {
        let form: form::Parameter = form::read(item.fields)?;
        match form.command(item.text("component")?, &self.vhost_of(item)?, item.text("name")?) {
            Err(missing @ Error::Unsupported(_)) => self.skip(&item.label, &missing.to_string()),
            command => self.add(item, command?),
        }
        Ok(())
    }

    /// A policy is imported even if none of its keys has an effect, because it still overrides policies of a lower
    /// priority.
    fn policy(&mut self, item: &Item<'_>) -> Result<(), Error> {
        let form: form::Policy = form::read(item.fields)?;
        let command = form.command(&self.vhost_of(item)?, Tier::Regular, item.text("name")?)?;
        if let Command::PutPolicy(policy) = &command {
            for key in keys_without_a_feature(policy) {
                self.skip(&item.label, &format!("its key '{key}' is kept, but has no effect in Warren"));
            }
        }
        self.add(item, command);
        Ok(())
    }

    fn exchange(&mut self, item: &Item<'_>) -> Result<(), Error> {
        let vhost = self.vhost_of(item)?;
        let mut spec = form::read::<form::Exchange>(item.fields)?.spec(item.text("name")?);
        spec.durable |= item.is_durable_by_default();
        let delayed =
            spec.arguments.get("x-delayed-type").and_then(Value::as_str).filter(|_| spec.kind == DELAYED_TYPE);
        let kind = delayed.unwrap_or(&spec.kind);
        // A type that starts with `x-` belongs to a plugin, and is skipped. Any other unknown type is an error.
        if kind.starts_with("x-") && kind != DELAYED_TYPE && ExchangeKind::from_name(kind).is_none() {
            self.skip(&item.label, &Error::Unsupported(format!("exchange type '{kind}'")).to_string());
            self.left_out.insert((vhost, Resource::Exchange(spec.name)));
        } else if STANDARD_EXCHANGES.iter().any(|&(name, _)| name == spec.name)
            || (spec.name == EVENT_EXCHANGE && vhost == DEFAULT_VHOST)
        {
            // The virtual host has it already.
        } else if spec.name.starts_with(RESERVED_PREFIX) {
            self.skip(&item.label, "its name is reserved, and Warren has no such exchange");
            self.left_out.insert((vhost, Resource::Exchange(spec.name)));
        } else {
            self.plan.steps.push((item.label.clone(), ImportStep::Exchange(vhost, spec)));
        }
        Ok(())
    }

    fn queue(&mut self, item: &Item<'_>) -> Result<(), Error> {
        let vhost = self.vhost_of(item)?;
        let form: form::Queue = form::read(item.fields)?;
        if form.node.is_some() {
            self.skip(&item.label, "its node is left out: an import spreads the queues over the nodes");
        }
        let mut spec = form.spec(item.text("name")?)?;
        spec.durable |= item.is_durable_by_default();
        match spec.arguments.get(QUEUE_TYPE).and_then(Value::as_str) {
            Some(kind @ ("stream" | "rabbit_stream_queue" | "rabbit_mqtt_qos0_queue")) => {
                self.skip(&item.label, &Error::Unsupported(format!("queue type '{kind}'")).to_string());
                self.left_out.insert((vhost, Resource::Queue(spec.name)));
            }
            _ => self.plan.steps.push((item.label.clone(), ImportStep::Queue(vhost, spec))),
        }
        Ok(())
    }

    fn binding(&mut self, item: &Item<'_>) -> Result<(), Error> {
        let vhost = self.vhost_of(item)?;
        let name = item.text("destination")?.to_owned();
        let destination = match item.text("destination_type")? {
            "queue" => Resource::Queue(name),
            "exchange" => Resource::Exchange(name),
            other => {
                return Err(Error::Unacceptable(format!("destination_type '{other}' is neither queue nor exchange")));
            }
        };
        let form: form::Binding = form::read(item.fields)?;
        let BindingSpec { source, destination, key, arguments } = form.spec(item.text("source")?, destination);
        let ends = [Resource::Exchange(source.clone()), destination.clone()];
        if source == LOG_EXCHANGE || (source == EVENT_EXCHANGE && vhost != DEFAULT_VHOST) {
            self.skip(&item.label, &Error::Unsupported(format!("exchange '{source}'")).to_string());
        } else if ends.into_iter().any(|end| self.left_out.contains(&(vhost.clone(), end))) {
            self.skip(&item.label, "one of its ends is left out");
        } else if !source.is_empty() {
            let binding = Binding { vhost, source, destination, key: key.into_bytes(), arguments };
            self.add(item, Command::Bind { binding, by: Owner::NOBODY });
        }
        Ok(())
    }

    fn vhost_of(&self, item: &Item<'_>) -> Result<String, Error> {
        let advice = "it names no vhost; import the definitions of one virtual host into one virtual host";
        let vhost = self.into.or(item.fields["vhost"].as_str());
        vhost.map(str::to_owned).ok_or_else(|| Error::Unacceptable(advice.to_owned()))
    }

    fn add(&mut self, item: &Item<'_>, command: Command) {
        match command {
            Command::Batch(commands) => commands.into_iter().for_each(|command| self.add(item, command)),
            command => self.plan.steps.push((item.label.clone(), ImportStep::Ready(command))),
        }
    }

    fn skip(&mut self, item: &str, reason: &str) {
        self.plan.skipped.push(Skipped { item: item.to_owned(), reason: reason.to_owned() });
    }
}
