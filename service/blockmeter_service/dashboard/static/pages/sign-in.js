import { signIn } from "../api.js";
import { fill, h } from "../dom.js";
import { field, notice, prose } from "../widgets.js";

export function signInPage(view, message, done) {
  const problem = h("div", null, message && notice("bad", message));
  const token = h("input", { type: "password", autocomplete: "current-password", required: true });
  function onsubmit(event) {
    event.preventDefault();
    signIn(token.value.trim()).then(done, (error) => {
      fill(problem, notice("bad", error.message));
      token.select();
    });
  }
  view.title("Sign in");
  view.root.replaceChildren(
    h("form.card.stack.sign-in", { onsubmit },
      h("h1", null, "Sign in"),
      h("p.muted", null, prose("Open the link that `blockmeter serve` printed, or paste the token here.")),
      field("Token", token),
      problem,
      h("button.primary", null, "Sign in"),
      h("small", null, prose("The token is `BLOCKMETER_TOKEN` if that was set, and otherwise the file `token` in the data folder."))));
  token.focus();
}
