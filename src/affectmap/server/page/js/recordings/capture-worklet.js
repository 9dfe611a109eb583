// Runs on the audio thread. Posts the microphone's samples as 16-bit blocks, and then null, to the
// page and to the storage worker. It starts on receiving the worker's port, and stops on "stop".

const BLOCKS_PER_SECOND = 10;

class CaptureProcessor extends AudioWorkletProcessor {
  block = new Int16Array(sampleRate / BLOCKS_PER_SECOND);
  sampleCount = 0;
  outputPorts = [];

  constructor() {
    super();
    this.port.onmessage = ({ data }) => {
      if (data === "stop") this.stop();
      else this.outputPorts = [data, this.port];
    };
  }

  broadcast(message) {
    for (const port of this.outputPorts) port.postMessage(message);
  }

  flush() {
    if (this.sampleCount) this.broadcast(this.block.slice(0, this.sampleCount));
    this.sampleCount = 0;
  }

  stop() {
    this.flush();
    this.broadcast(null);
    this.outputPorts = [];
  }

  process([[samples = []]]) {
    for (const sample of samples) {
      this.block[this.sampleCount++] = Math.max(-1, Math.min(sample, 1)) * 32767;
      if (this.sampleCount === this.block.length) this.flush();
    }
    return true;
  }
}

registerProcessor("capture", CaptureProcessor);
