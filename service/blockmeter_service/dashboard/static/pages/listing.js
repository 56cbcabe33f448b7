// A block's instructions, and the syntax in which this browser shows them.

import { h } from "../dom.js";
import { table } from "../widgets.js";

const SYNTAX = "blockmeter.syntax";

export const chosenSyntax = () => localStorage.getItem(SYNTAX) ?? "att";

export function syntaxSwitch(changed) {
  const choice = ([syntax, label]) =>
    h("button", {
      "aria-pressed": String(syntax === chosenSyntax()),
      onclick() {
        localStorage.setItem(SYNTAX, syntax);
        changed();
      },
    }, label);
  return h("div.switch", { role: "group", "aria-label": "Syntax" }, [["att", "AT&T"], ["intel", "Intel"]].map(choice));
}

export const listing = (label, instructions) =>
  table(label, [
    ["Offset", (instruction) => String(instruction.offset), "number muted"],
    ["Instruction", (instruction) => instruction.text, "code fill"],
    ["Bytes", (instruction) => instruction.hex, "code muted bytes"],
  ], instructions);
