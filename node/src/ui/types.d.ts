// What the HTTP API answers, as far as the console reads it, and the few types that all modules share.

type Child = Node | string | number | false | null | undefined | Child[];
type Table = Record<string, unknown>;
type Tone = 'good' | 'warn' | 'bad' | 'info' | 'plain';
type Tag = 'management' | 'policymaker' | 'monitoring' | 'administrator';

/** One showing of a page. `signal` aborts when the page is left. */
interface Visit {
  names: string[];
  query: URLSearchParams;
  signal: AbortSignal;
}

interface Session {
  name: string;
  tags: string[];
  node: string;
  cluster_name: string;
  vhosts: { name: string; configure: boolean }[];
}
interface Rights {
  configure: boolean;
  write: boolean;
  read: boolean;
}
interface Named {
  vhost: string;
  name: string;
}
interface Resource {
  kind: 'queue' | 'exchange';
  name: string;
}
interface Page<Item> {
  items: Item[];
  page: number;
  page_count: number;
  filtered_count: number;
  total_count: number;
}

/** Samples come newest first. */
interface Details {
  rate: number;
  samples?: { timestamp: number; sample: number }[];
}
type Counts<Name extends string> = { [Key in Name]?: number } & { [Key in `${Name}_details`]?: Details };
type Depths = Counts<'messages' | 'messages_ready' | 'messages_unacknowledged' | 'messages_delayed' | 'messages_dlx'>;
type MessageStats = Counts<
  'publish' | 'confirm' | 'deliver_get' | 'ack' | 'redeliver' | 'drop_unroutable' | 'publish_in' | 'publish_out'
>;

interface Overview {
  product_version: string;
  message_stats: MessageStats;
  queue_totals: Depths;
  object_totals: Record<'connections' | 'channels' | 'consumers' | 'queues' | 'exchanges', number>;
}
interface AffectedQueues {
  count: number;
  items: (Named & Resource & { messages: number | null })[];
}
type Attention = Record<'unavailable' | 'under_replicated' | 'waiting' | 'growing', AffectedQueues>;

/** A node that is not running has only the first two. */
interface BrokerNode {
  name: string;
  running: boolean;
  being_drained: boolean;
  uptime: number;
  mem_used: number;
  mem_limit: number | null;
  mem_alarm: boolean;
  disk_free: number | null;
  disk_free_limit: number;
  disk_free_alarm: boolean;
  sockets_used: number;
  unreachable: string[];
}
interface Member {
  name: string;
  id: string;
  zone: string | null;
  answering: boolean;
  state: string;
  standing: string;
  catalog_voter: boolean;
  replicas: number;
  leaders: number;
  safe_to_stop: boolean;
  reason: string | null;
}
interface ClusterStatus {
  settled: boolean;
  notes: string[];
  moves_left: number;
  queues: Record<'total' | 'under_replicated' | 'unavailable' | 'leaderless' | 'moving', number>;
  nodes: Member[];
}
interface Replica {
  node: string;
  state: string;
  change?: string | null;
  lag?: number | null;
  messages?: number | null;
}

interface Declared extends Named {
  durable: boolean;
  auto_delete: boolean;
  arguments: Table;
  policy?: string | null;
}
interface Queue extends Declared, Depths {
  type: string;
  state: string;
  exclusive: boolean;
  operator_policy: string | null;
  effective_policy_definition: Table;
  leader: string | null;
  members: string[];
  online: string[];
  consumers?: number;
  consumer_details: Consumer[];
  message_bytes?: number;
  message_stats?: MessageStats;
  dead_letters_unroutable?: number;
  oldest_message_age_ms?: number | null;
}
interface Exchange extends Declared {
  type: string;
  internal: boolean;
  message_stats?: MessageStats;
  messages_delayed?: number | null;
}
interface Binding {
  vhost: string;
  source: string;
  destination: string;
  destination_type: Resource['kind'];
  routing_key: string;
  arguments: Table;
  properties_key: string;
}

interface MapNode extends Resource {
  type?: string | null;
}
interface MapEdge {
  kind: string;
  from: number;
  to: number;
  routing_key?: string | null;
  arguments?: Table;
}
interface RoutingMap {
  nodes: MapNode[];
  edges: MapEdge[];
  truncated: boolean;
}
interface Step {
  kind: 'binding' | 'alternate' | 'delay';
  from: string;
  to: Resource | null;
}

interface Content {
  payload: string;
  payload_bytes: number;
  payload_encoding: string;
  properties: Table;
}
interface Message extends Content {
  id: number;
  exchange: string;
  routing_key: string;
  delivery_count: number;
  expires: number | null;
  died_in: string | null;
  due?: number;
  waiting?: { since: number; reason: string; why: string; target: string | null; exchange: string | null };
}
interface MessagePage {
  items: Message[];
  next_cursor: string | null;
  total_count: number;
}
interface Death {
  queue: string;
  reason: string;
  count: number;
  time: number;
  exchange: string;
  'routing-keys': string[];
}
interface TraceEvent extends Content {
  event: string;
  queue: string | null;
  exchange_name: string;
  routing_keys: string[];
  routed_queues?: string[];
  user: string;
  node: string;
  connection: string;
}

interface Client extends Named {
  user: string;
  node: string;
  state: string;
}
interface Connection extends Client, Counts<'recv_oct' | 'send_oct'> {
  user_provided_name?: string;
  protocol: string;
  auth_mechanism: string;
  ssl_protocol: string | null;
  channels: number;
  timeout: number;
  frame_max: number;
  connected_at: number;
  client_properties: Table;
}
interface Channel extends Client {
  confirm: boolean;
  transactional: boolean;
  consumer_count: number;
  prefetch_count: number;
  messages_unacknowledged: number;
  messages_unconfirmed: number;
  message_stats: MessageStats;
  connection_details: { name: string };
  consumer_details: Consumer[];
}
interface Consumer {
  consumer_tag: string;
  queue: Named;
  ack_required: boolean;
  prefetch_count: number;
  exclusive: boolean;
  activity_status: string;
  channel_details: { name: string; connection_name: string; user: string };
}

interface User {
  name: string;
  tags: string[];
  password_hash: string;
  hashing_algorithm: string;
}
interface Vhost extends Depths {
  name: string;
  description: string;
  default_queue_type: string;
  protected_from_deletion: boolean;
  tracing: boolean;
}
/** A topic permission has an `exchange` in place of `configure`. */
interface Permission {
  user: string;
  vhost: string;
  configure?: string;
  exchange?: string;
  write: string;
  read: string;
}
interface Policy extends Named {
  pattern: string;
  'apply-to': string;
  priority: number;
  definition: Table;
}

// Browsers have these, and TypeScript 4.8 does not know them yet.
interface HTMLElement {
  togglePopover(shown: boolean): void;
}
interface JSON {
  rawJSON(text: string): unknown;
}
