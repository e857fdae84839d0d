/**
 * Anyone who can create an Event in a cluster writes this text. Slack shows `plain_text` as it is, so the text can
 * neither mention a channel nor hide a link.
 *
 * @param {import("outboard-k8s/forward").EventDetail} detail
 */
export function messageOf({ cluster, object, reason, message, count }) {
  const name = [object.namespace, object.name].filter(Boolean).join("/");
  const lines = [
    `${cluster.name}: ${reason} on ${object.kind} ${name}${count > 1 ? ` (${count} times)` : ""}`,
    message,
  ];
  // A section takes 3,000 characters.
  const text = lines.join("\n").slice(0, 3000).toWellFormed();
  return {
    // This is the notification, which Slack would read as markup.
    text: "A Kubernetes Warning",
    blocks: [{ type: "section", text: { type: "plain_text", text, emoji: false } }],
    unfurl_links: false,
  };
}
