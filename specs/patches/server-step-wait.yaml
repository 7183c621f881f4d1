when: tree_has("tools/server/server-context.cpp", "yield_to_queue")
optional: true
message: |
  server: end the yield of a short step while the device still works

  Ending a yield wakes the queue's worker thread and waits for its answer. After
  the wait for the device, that left the device idle for two thread wake-ups in
  every step.

  A short step now ends its yield first. A metrics request can then wait for
  that one step. A long step, such as a prompt's, is still covered by the yield.
edits:
  - file: tools/server/server-context.cpp
    site: {kind: statement, function: decode, before: int ret = 0, uses: [has_output, batch.size()]}
    text: |+
      // the yield of a short step ends before the sync, so that the device does not idle while threads wake up
      const bool is_short_step = batch.size() <= 64;

  - file: tools/server/server-context.cpp
    site: {kind: expression, function: decode, after: if (ret == 0 && has_output}
    text: " && !is_short_step"
  - file: tools/server/server-context.cpp
    site: {kind: statement, function: decode, before: if (ret != 0), uses: [llama_synchronize(ctx_tgt)]}
    text: |+
      if (is_short_step && has_output && ret == 0) {
          llama_synchronize(ctx_tgt);
      }

