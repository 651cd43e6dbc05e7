// Writes each beat of a stream to a file: its data, the cycle in which it was offered and that in which it
// was taken. A beat that is still waiting at the end has all ones for the latter.
module stream_log #(
    parameter int WIDTH = 8
) (
    input logic        clk,
    input logic        rst,
    input logic        closing,
    input logic [31:0] cycle,
    input int          file,     // 0 for no log

    input  logic [WIDTH-1:0] tdata,
    input  logic             tvalid,
    input  logic             tready,
    output logic [     31:0] count
);

  localparam int PADDED = (WIDTH + 31) / 32 * 32;

  logic [31:0] offered;
  always_ff @(posedge clk)
    if (rst) begin
      count   <= 0;
      offered <= 0;
    end else if (tvalid && (tready || closing)) begin
      if (file != 0) $fwrite(file, "%u", {tready ? cycle : '1, offered, PADDED'(tdata)});
      count   <= count + 1;
      offered <= cycle + 1;
    end else if (!tvalid) offered <= cycle + 1;

endmodule
