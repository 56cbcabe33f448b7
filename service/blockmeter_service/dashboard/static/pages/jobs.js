import { jobActions } from "../actions.js";
import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { duration, finished, jobName, moment, number, rate } from "../format.js";
import { BUSY_MS, IDLE_MS, poll } from "../polling.js";
import { badge, card, empty, heading, notice, progress, prose, table } from "../widgets.js";
import { newJobForm } from "./new-job.js";

const PAGE = 20;

export function jobsPage(view) {
  const { before } = view.query;
  const list = h("div.stack", null, h("p.loading", null, "Loading…"));
  const refresh = poll(view, async () => {
    const found = await get("/v1/jobs", { limit: PAGE + 1, before }, view.signal);
    const jobs = found.slice(0, PAGE);
    const stalls = new Set(jobs.filter((job) => job.stall).map((job) => job.message));
    const pager = (before || found.length > PAGE) && h("div.pager", null,
      before && h("a.button", { href: "#/" }, "Newest"),
      found.length > PAGE && h("a.button", { href: `#/?before=${jobs.at(-1).id}` }, "Older"));
    const content = jobs.length
      ? h("div.jobs", null, table("Jobs", columns(refresh), jobs, (job) => job.id))
      : empty(before ? "No older jobs" : "No jobs yet", "Drop a file or paste some hex above to measure its blocks.");
    fill(list, [...stalls].map((message) => notice("warn", h("strong", null, "A job is waiting. "), prose(message))), card(before ? "Older jobs" : "Recent jobs", [content, pager]));
    return jobs.some((job) => !job.ended_at) ? BUSY_MS : IDLE_MS;
  });
  view.title("Jobs");
  view.root.replaceChildren(heading("Jobs"), newJobForm(view, refresh), list);
}

export const stateBadge = (job) => (job.stall ? badge("waiting") : badge(job.state));

const columns = (refresh) => [
  ["Job", (job) => [
    h("a.name", { href: `#/jobs/${job.id}` }, jobName(job)),
    h("small", null, moment(job.created_at), ` · ${job.options.mode}`, job.retry_of && " · retry"),
  ], "grow"],
  ["State", stateBadge],
  ["Progress", (job) => [
    progress(job),
    h("small", null, `${number(finished(job))} of ${number(job.counts.total)}`, job.counts.failed && ` · ${number(job.counts.failed)} failed`),
  ], "progress"],
  ["Rate", (job) => job.blocks_per_second && rate(job.blocks_per_second), "number"],
  ["Time left", (job) => job.seconds_left && duration(job.seconds_left), "number"],
  ["Actions", (job) => h("div.actions", null, jobActions(job, { changed: refresh, deleted: refresh, compact: true })), "end"],
];
