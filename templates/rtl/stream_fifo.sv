// The FIFO on an output of a pipeline that cannot stall.
//
// Each step claims a slot when it starts, and gives it back if it ends without a beat. `room` stays high
// while at most DEPTH beats wait here, and a step that starts while it is high is sure of its slot.
module stream_fifo #(
    parameter int WIDTH   = 8,
    parameter int DEPTH   = 2,  // the stream's planned depth: any number from 1
    parameter int LATENCY = 0,  // cycles from a step's start to its end
    parameter int ULTRA   = 0   // 1 puts it in UltraRAM
) (
    input logic clk,
    input logic rst,

    output logic             room,
    input  logic             step_starts,
    input  logic             step_ends,
    input  logic             push,         // only with step_ends
    input  logic [WIDTH-1:0] beat,

    output logic [WIDTH-1:0] tdata,
    output logic             tvalid,
    input  logic             tready
);

  localparam int LUT_RAM_WORDS = 64;
  // One claim more than DEPTH needs lets a full FIFO restart its pipeline before it runs dry.
  localparam int MOST_CLAIMS = DEPTH + LATENCY + 1;
  // `room` is three cycles behind, which keeps the handshakes out of the carry chains.
  localparam int SLOTS = MOST_CLAIMS + 3;
  localparam int ADDRESS_BITS = $clog2(SLOTS + 1);
  // A kernel that polls for room goes on starting steps without it.
  localparam int CLAIM_BITS = $clog2(SLOTS + LATENCY + 1);

  logic [2:0] change;  // in the claims, signed
  logic [CLAIM_BITS-1:0] claims;  // beats that wait here, and steps under way; two cycles behind
  always_ff @(posedge clk) begin
    change <= rst ? '0 : 3'(step_starts) - 3'(step_ends && !push) - 3'(tvalid && tready);
    claims <= rst ? '0 : claims + CLAIM_BITS'($signed(change));
    room   <= rst || claims <= CLAIM_BITS'(MOST_CLAIMS);
  end

  // The ring has a spare word, so equal addresses always mean that it is empty.
  function automatic logic [ADDRESS_BITS-1:0] following(input logic [ADDRESS_BITS-1:0] address);
    following = address == ADDRESS_BITS'(SLOTS) ? '0 : address + 1'b1;
  endfunction

  logic [ADDRESS_BITS-1:0] head, tail;  // where the next beat is written, and where the next is read
  logic pop;
  always_ff @(posedge clk) begin
    if (rst) head <= '0;
    else if (push) head <= following(head);
    if (rst) tail <= '0;
    else if (pop) tail <= following(tail);
  end

  if (DEPTH <= LUT_RAM_WORDS && ULTRA == 0) begin : in_luts
    (* ram_style = "distributed" *) logic [WIDTH-1:0] ring[SLOTS+1];
    always_ff @(posedge clk) begin
      if (push) ring[head] <= beat;
      tvalid <= !rst && (push || (pop ? following(tail) != head : tvalid));
    end
    assign tdata = ring[tail];
    assign pop   = tvalid && tready;
  end else begin : in_blocks
    // Not every tool takes an attribute's value from a parameter.
    if (ULTRA != 0) begin : ultra
      (* ram_style = "ultra", no_rw_check *) logic [WIDTH-1:0] ring[SLOTS+1];
      always_ff @(posedge clk) begin
        if (push) ring[head] <= beat;
        if (pop) tdata <= ring[tail];
      end
    end else begin : any_style
      (* no_rw_check *) logic [WIDTH-1:0] ring[SLOTS+1];
      always_ff @(posedge clk) begin
        if (push) ring[head] <= beat;
        if (pop) tdata <= ring[tail];
      end
    end
    always_ff @(posedge clk) tvalid <= !rst && (pop || (tvalid && !tready));
    assign pop = head != tail && (!tvalid || tready);
  end

endmodule
