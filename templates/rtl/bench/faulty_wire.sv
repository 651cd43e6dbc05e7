// One direction of a cable. It delays words, and loses, repeats or damages frames. A reset does not empty it.
module faulty_wire #(
    parameter int WIDTH = 512,
    parameter int SLACK = 16    // the receiving board's FIFO: a word that waits any longer is gone
) (
    input logic clk,
    input logic rst,

    input  logic [WIDTH-1:0] tx_tdata,
    input  logic             tx_tvalid,
    output logic             tx_tready,
    output logic [WIDTH-1:0] rx_tdata,
    output logic             rx_tvalid,
    input  logic             rx_tready
);

  // cocotb sets these. Chances are for each frame, in 65,536ths.
  logic [31:0] latency  /*verilator public_flat_rw*/;
  logic [15:0] loss  /*verilator public_flat_rw*/, damage  /*verilator public_flat_rw*/;
  logic [15:0] duplication  /*verilator public_flat_rw*/;
  logic [63:0] dice  /*verilator public_flat_rw*/;
  int frame_words  /*verilator public_flat_rd*/ = 0;

  logic [WIDTH-1:0] frame[$], under_way[$];
  longint arrivals[$];
  longint now = 0, last_arrival = 0;
  logic lost = 0, to_damage = 0;

  function automatic logic [15:0] roll();
    dice = dice * 64'd6364136223846793005 + 64'd1442695040888963407;
    return dice[63:48];
  endfunction

  function automatic void carry(logic [WIDTH-1:0] word);
    last_arrival = now + 64'(latency) > last_arrival ? now + 64'(latency) : last_arrival + 1;
    under_way.push_back(word);
    arrivals.push_back(last_arrival);
  endfunction

  function automatic void enter(logic [WIDTH-1:0] word);
    logic trailer = word[0];
    int   flipped = 32'(roll()) % WIDTH;
    logic early = roll() < 6000;
    // Bit 0 tells trailers from payload, so it gets more than its share.
    if (roll() < 8000) flipped = 0;
    if (frame.size() == 0) begin
      lost = roll() < loss;
      to_damage = roll() < damage;
    end
    frame.push_back(word);
    if (to_damage && (trailer || early)) begin
      word[flipped] = !word[flipped];
      to_damage = 0;
    end
    if (!lost) carry(word);
    if (trailer) begin
      if (roll() < duplication) foreach (frame[i]) carry(frame[i]);
      frame.delete();
    end
  endfunction

  assign tx_tready = !rst;
  initial rx_tvalid = 0;
  always @(posedge clk) begin
    now++;
    if (rst) frame.delete();
    else if (tx_tvalid) enter(tx_tdata);
    if (rx_tvalid && (rx_tready || now > arrivals[0] + 64'(SLACK))) begin
      void'(under_way.pop_front());
      void'(arrivals.pop_front());
    end
    rx_tvalid <= arrivals.size() != 0 && arrivals[0] <= now;
    rx_tdata <= under_way[0];
    frame_words <= frame.size();
  end

endmodule
